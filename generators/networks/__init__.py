"""The networks of a zoo: their settings, layers, exact arithmetic and weights files."""
