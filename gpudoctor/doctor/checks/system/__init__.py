"""Checks of the operating system: its kernel driver, device nodes and limits."""
