"""Checks of the containers, jobs and sandboxes in which programs run."""
