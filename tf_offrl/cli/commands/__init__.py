"""Each command's flags and messages."""
