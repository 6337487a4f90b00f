"""Reading and writing the formats of other programs. See docs/original-bapps.md and export.md."""
