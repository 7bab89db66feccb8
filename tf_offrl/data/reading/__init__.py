"""From tables of named columns to a Dataset. `settle.read` shows the steps in order."""
