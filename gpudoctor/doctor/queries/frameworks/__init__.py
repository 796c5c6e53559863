"""What a snapshot says of the user's Python and its frameworks."""
