"""Writes docs/presets.md: how each preset departs from its paper, as the gin files have it.

Usage: python -m benchmarks.departures
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_offrl.base.keras_objects import Template
from tf_offrl.config import gin_reader
from tf_offrl.config.experiment import Experiment

PRESETS = Path(__file__).parents[1] / "gin_configs"
PAGE = Path(__file__).parents[1] / "docs/presets.md"

# The papers' values, where an agent's own file has others. docs/agents.md gives the reasons.
ORIGINAL: dict[str, dict[str, Any]] = {
    "BRACDual": {"alpha": 10.0, "actor_learning_rate": 3e-6, "normalize_observations": False},
    "DiscreteBCQ": {"normalize_observations": False},
    "DiscreteIQL": {"normalize_observations": False},
    "FQF": {"cql_alpha": 0.0, "double_q": False, "target_weighting": "uniform"},
    "FQL": {"normalize_q": False},
    "IQN": {"cql_alpha": 0.0, "double_q": False},
    "QRDQN": {"cql_alpha": 0.0, "double_q": False},
    "SPIBB": {"normalize_observations": False},
}
_SIZE = re.compile(
    r"(train|behavior|q|value|dynamics|warmup|warm_start|average_start)_steps|\w*layers"
    r"|\w*learning_rate|(\w+(?<!plan)_)?batch_size|\w*width\w*|\w*kernel_size|context_size"
    r"|n_groups|n_blocks|n_heads|n_models|n_elites|update_rate|update_freq|n_train"
)
_ONLY_REPORTING = ("evaluate_alternatives", "guidance_scales", "target_returns")
_INTRODUCTION = """\
# How the presets depart from the papers

A score belongs to a paper's algorithm only as far as its preset follows that paper. Each row lists
every setting in which a gin file, or the class with no settings, differs from the paper, whose
value is in brackets. *Size* holds widths, lengths and rates, and *method* holds everything else.
The paper's values are those of its main task, and for the quantile agents only the method is its
own. So a preset for Atari or a maze lists settings that the paper also changed there.
[Agents](agents.md#departures-from-the-original-code) has the differences that no setting controls.

`python -m benchmarks.departures` writes this page from the gin files, and a test keeps it current.
"""


def departures(experiment: Experiment, paper: Experiment) -> dict[str, tuple[Any, Any]]:
    """Each setting that differs, with its value here and in the paper."""
    ours = experiment.agent.values() | {"n_train": experiment.n_train}
    theirs = paper.agent.values() | {"n_train": paper.n_train}
    theirs |= ORIGINAL.get(type(paper.agent).__name__, {})
    return {
        name: (value, theirs[name])
        for name, value in ours.items()
        if value != theirs[name] and name not in _ONLY_REPORTING
    }


def page() -> str:
    presets = dict(_read("quick/*.gin")) | dict(_read("tasks/*/*.gin"))
    lines = [_INTRODUCTION]
    for file, paper in _read("*.gin"):
        agent = type(paper.agent)
        rows = {file: paper, f"{agent.__name__}()": Experiment(agent=agent())}
        rows |= {name: each for name, each in presets.items() if type(each.agent) is agent}
        lines += [f"## {agent.__name__}\n", "| preset | method | size |", "|---|---|---|"]
        lines += [_row(name, departures(each, paper)) for name, each in rows.items()]
        lines.append("")
    return "\n".join(lines)


def _read(pattern: str) -> Iterator[tuple[str, Experiment]]:
    for path in sorted(PRESETS.glob(pattern)):
        experiment = gin_reader.parse([str(path)], online=True)
        if experiment.agent is not None:
            yield path.relative_to(PRESETS).as_posix(), experiment


def _row(preset: str, found: dict[str, tuple[Any, Any]]) -> str:
    method: list[str] = []
    size: list[str] = []
    for name, (ours, theirs) in found.items():
        entry = f"`{name}={_shown(ours)}` ({_shown(theirs)})"
        (size if _SIZE.fullmatch(name) else method).append(entry)
    return f"| `{preset}` | {', '.join(method) or 'the same'} | {', '.join(size) or 'the same'} |"


def _shown(value: Any) -> str:
    return f"@{value}()" if isinstance(value, Template) else repr(value)


if __name__ == "__main__":
    PAGE.write_text(page())
