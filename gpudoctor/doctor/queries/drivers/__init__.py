"""What a snapshot says of the drivers and their loaders."""
