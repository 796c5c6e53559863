"""Checks of the user's Python, its frameworks, and the compilers that they need."""
