"""Value-based agents for discrete actions that stay with what the log has tried."""
