"""Whole jobs that join the other packages. `cli` parses their arguments."""
