"""Sweeps: from a YAML file to finished run folders. Nothing here imports torch."""
