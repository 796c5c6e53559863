"""What `caps` shows."""
