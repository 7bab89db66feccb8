"""Agents that model the logged actions with a flow, one action or a chunk at a time."""
