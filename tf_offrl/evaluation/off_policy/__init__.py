"""Estimating a policy's value from logged data alone."""
