"""From a command line and YAML files to a run's settings."""
