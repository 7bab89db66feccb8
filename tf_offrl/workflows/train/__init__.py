"""Training offline, online and on several workers."""
