"""Q-guided policy optimisation (Lu et al., arXiv 2304.12824)."""

from tf_offrl.agents.qgpo.settings import QGPO

__all__ = ["QGPO"]
