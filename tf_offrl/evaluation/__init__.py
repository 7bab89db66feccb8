"""Rollouts, scores and off-policy evaluation."""
