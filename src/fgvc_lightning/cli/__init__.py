"""The `fgvc` command."""
