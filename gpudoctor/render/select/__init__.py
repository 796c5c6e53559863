"""What `select` shows."""
