"""Bringing data from elsewhere into a dataset. See docs/original-bapps.md."""
