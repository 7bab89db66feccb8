"""Noticing Q values that no policy could earn."""

from collections.abc import Mapping
from typing import Any

from tf_offrl.core.task import Task

_MARGIN = 0.1


def value_range_warnings(
    metrics: Mapping[str, Any], task: Task, discount: float, remedy: str
) -> list[str]:
    """A warning if `q_mean` lies outside what the logged rewards allow."""
    rewards = task.reward_statistics
    if "q_mean" not in metrics or rewards is None or task.online or discount == 1:
        return []
    # The range includes 0, because an episode may end.
    low, high = min(rewards.low[0], 0) / (1 - discount), max(rewards.high[0], 0) / (1 - discount)
    slack = max(_MARGIN * (high - low), 1.0)
    if low - slack <= metrics["q_mean"] <= high + slack:
        return []
    return [
        f"Q values have left the range that the rewards allow, {low:.4g} to {high:.4g}, so the "
        f"policy is likely to collapse. {remedy}"
    ]
