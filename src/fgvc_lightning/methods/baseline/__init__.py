"""The backbone with one linear layer."""
