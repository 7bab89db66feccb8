"""Diffuser: planning by denoising trajectories (Janner et al., arXiv 2205.09991)."""

from tf_offrl.agents.diffuser.agent import Diffuser

__all__ = ["Diffuser"]
