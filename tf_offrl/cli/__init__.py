"""What run/*.py and the tf-offrl command share."""
