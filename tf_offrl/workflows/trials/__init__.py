"""Planning a live trial from a run, and judging it from its log."""
