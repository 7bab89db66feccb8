"""Q-guided policy optimisation (Lu et al., arXiv 2304.12824)."""
