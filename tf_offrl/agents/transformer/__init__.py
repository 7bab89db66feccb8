"""Decision Transformer (Chen and others, arXiv 2106.01345)."""

from tf_offrl.agents.transformer.agent import DecisionTransformer

__all__ = ["DecisionTransformer"]
