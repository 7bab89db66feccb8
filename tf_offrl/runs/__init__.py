"""Configuration, run directories and the jobs that use them."""
