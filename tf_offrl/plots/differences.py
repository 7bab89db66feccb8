"""A policy's actions beside the logged ones, against the inputs that the difference follows."""

import textwrap
from typing import Any

from tf_offrl.evaluation.differences import Dependence, Differences


def draw_dependence(panel: Any, found: Differences, each: Dependence, row: int) -> None:
    """The action `found.actions[row]` against one input."""
    panel.plot(each.centres, each.logged[:, row], "o--", color="grey", label="logged")
    panel.plot(each.centres, each.chosen[:, row], "o-", color="C0", label="the policy")
    panel.set_xlabel(textwrap.fill(each.name[:80], 40))
    label = f"share of {found.actions[row]}" if found.discrete else found.actions[row]
    panel.set_ylabel(textwrap.fill(label[:60], 30))
