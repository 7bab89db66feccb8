"""Every picture, drawn from plain rows."""
