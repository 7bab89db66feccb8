"""Environments, and the example data made in them."""
