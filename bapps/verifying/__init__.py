"""Checking a dataset, and saying what was and was not checked. See docs/building.md."""
