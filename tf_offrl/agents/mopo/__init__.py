"""MOPO (Yu and others, arXiv 2005.13239), and MOBILE's penalty (Sun and others, ICML 2023)."""

from tf_offrl.agents.mopo.agent import MOPO

__all__ = ["MOPO"]
