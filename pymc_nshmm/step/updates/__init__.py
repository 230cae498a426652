"""Exact draws of parameters, and of missing readings, given the path."""
