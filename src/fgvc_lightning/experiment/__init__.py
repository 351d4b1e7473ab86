"""From command-line settings to a finished run folder."""
