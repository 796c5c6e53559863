"""Checks of the user's own command, process, log or tool."""
