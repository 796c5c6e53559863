"""What a snapshot says of containers and sandboxes."""
