"""Decision Transformer (Chen and others, arXiv 2106.01345)."""

from tf_offrl.agents.transformer.settings import DecisionTransformer

__all__ = ["DecisionTransformer"]
