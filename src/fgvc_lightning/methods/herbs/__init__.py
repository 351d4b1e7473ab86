"""HERBS (arXiv 2303.06442)."""
