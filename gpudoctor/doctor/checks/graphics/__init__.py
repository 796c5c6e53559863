"""Checks of windows, and of programs that use wgpu."""
