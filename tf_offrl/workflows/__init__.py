"""A module or package for each command."""
