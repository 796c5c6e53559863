"""What `doctor` shows, in each of its formats."""
