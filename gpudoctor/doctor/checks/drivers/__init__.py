"""Checks of the drivers' libraries, their loaders, and the variables that steer them."""
