"""Live trials: serving a policy beside the incumbent, and the statistics that judge it."""
