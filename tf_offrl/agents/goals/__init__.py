"""Agents that learn to reach any logged state, from logs that need no reward."""
