"""What `devices` shows."""
