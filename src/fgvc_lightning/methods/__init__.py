"""One folder a method. A folder with a `config.yaml` needs no registration."""
