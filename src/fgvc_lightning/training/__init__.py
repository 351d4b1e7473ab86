"""What every method shares: the base module, its scores and its checkpoints."""
