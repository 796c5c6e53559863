"""Checks of the card itself: its health, speed, memory and links."""
