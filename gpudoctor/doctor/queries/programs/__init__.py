"""What a snapshot says of the user's own command, process, log or tool."""
