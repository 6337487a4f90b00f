"""Methods that restore a degraded image, and the problems that they are given."""
