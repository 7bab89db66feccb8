"""Behaviour-regularised actor-critic (Wu, Tucker and Nachum, arXiv 1911.11361)."""
