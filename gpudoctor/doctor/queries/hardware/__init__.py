"""What a snapshot says of the cards themselves."""
