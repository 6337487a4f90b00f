"""`bapps verify`."""
