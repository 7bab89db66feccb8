"""A policy's actions beside the logged ones, against the inputs that the difference follows."""

import textwrap
from pathlib import Path
from typing import Any

from tf_offrl.evaluation.differences import Dependence, Differences
from tf_offrl.plots.panels import panels

_MOST_INPUTS, _MOST_ACTIONS = 3, 3


def draw_differences(path: Path, found: Differences) -> None:
    inputs = found.inputs[:_MOST_INPUTS]
    # Of two choices, one's share gives the other's.
    n_actions = 1 if found.discrete and len(found.actions) == 2 else _MOST_ACTIONS
    actions = found.actions[:n_actions]
    with panels(path, len(inputs) * len(actions), columns=len(inputs)) as axes:
        for place, panel in enumerate(axes):
            draw_dependence(panel, found, inputs[place % len(inputs)], place // len(inputs))
        axes[0].legend()


def draw_dependence(panel: Any, found: Differences, each: Dependence, row: int) -> None:
    """The action `found.actions[row]` against one input."""
    panel.plot(each.centres, each.logged[:, row], "o--", color="grey", label="logged")
    panel.plot(each.centres, each.chosen[:, row], "o-", color="C0", label="the policy")
    panel.set_xlabel(textwrap.fill(each.name[:80], 40))
    label = f"share of {found.actions[row]}" if found.discrete else found.actions[row]
    panel.set_ylabel(textwrap.fill(label[:60], 30))
