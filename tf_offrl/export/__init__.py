"""Policies as files that other runtimes load."""
