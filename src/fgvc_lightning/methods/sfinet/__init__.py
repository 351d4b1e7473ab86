"""SFI-Net (arXiv 2302.10275)."""
