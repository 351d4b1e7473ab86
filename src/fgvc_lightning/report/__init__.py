"""Statistics, tables and pages, made from what runs and sweeps left on disk."""
