"""Judging and ranking policies without a simulator."""
