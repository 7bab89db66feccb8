"""Data on the device, and the batches drawn from it."""
