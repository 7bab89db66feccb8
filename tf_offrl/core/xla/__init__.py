"""Running compiled functions, so that equal ones compile once, in any process."""
