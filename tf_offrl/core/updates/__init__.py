"""Gradient steps, and the variables that they move."""
