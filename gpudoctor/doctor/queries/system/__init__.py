"""What a snapshot says of the operating system."""
