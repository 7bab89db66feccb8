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
_NORMALIZED = {"normalize_observations": True, "reward_tune": "mean_abs", "critic_layer_norm": True}
_INTRODUCTION = """\
# How the presets depart from the papers

A score belongs to a paper's algorithm only as far as its preset follows that paper. Under each
agent, the first line gives the paper's values. The others list every setting in which a gin file,
or the class with no arguments, differs from them. One that is not listed, such as `awac.gin`, does
not differ.

Changes of method come first, and widths, lengths and rates follow the word *Size*. *Normalised*
stands for `normalize_observations=True`, `reward_tune='mean_abs'` and `critic_layer_norm=True`,
where the paper has none of the three.

The paper's values are those of its main task, so a preset for a maze also lists settings that the
paper changed there. FQF, IQN and QR-DQN take their sizes and exploration from their own gin files,
and SVG takes all its values from `svg.gin`, because those papers learn other tasks online.
[Agents](agents.md#departures-from-the-original-code) has the differences that no setting controls.

`python -m benchmarks.departures` writes this page from the gin files, and a test keeps it current.
"""

# For each setting that differs, its value in a preset and in the paper.
Departures = dict[str, tuple[Any, Any]]


def departures(experiment: Experiment, paper: Experiment) -> Departures:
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
        found = {name: departures(each, paper) for name, each in rows.items()}
        lines += [f"## {agent.__name__}\n", *section(found), ""]
    return "\n".join(lines)


def section(presets: dict[str, Departures]) -> list[str]:
    """A line of the paper's values, and then one for each preset that departs from them."""
    in_paper: dict[str, Any] = {}
    lines = []
    for preset, found in presets.items():
        in_paper |= {name: theirs for name, (_, theirs) in found.items()}
        if found:
            ours = {name: value for name, (value, _) in found.items()}
            lines.append(f"- **{preset}**: {_listed(ours)}")
    return [f"Paper: {_listed(in_paper)}\n", *lines]


def _read(pattern: str) -> Iterator[tuple[str, Experiment]]:
    for path in sorted(PRESETS.glob(pattern)):
        experiment = gin_reader.parse([str(path)], online=True)
        if experiment.agent is not None:
            yield path.relative_to(PRESETS).as_posix(), experiment


def _listed(values: dict[str, Any]) -> str:
    method: list[str] = []
    size: list[str] = []
    if all(values.get(name) == value for name, value in _NORMALIZED.items()):
        method.append("normalised")
        values = {name: value for name, value in values.items() if name not in _NORMALIZED}
    for name, value in values.items():
        (size if _SIZE.fullmatch(name) else method).append(f"`{name}={_shown(value)}`")
    sentences = []
    if method:
        sentences.append(f"{', '.join(method)}.")
    if size:
        sentences.append(f"*Size:* {', '.join(size)}.")
    return " ".join(sentences)


def _shown(value: Any) -> str:
    """As a gin binding on the command line takes it."""
    return f"@{value}()" if isinstance(value, Template) else repr(value).replace(", ", ",")


if __name__ == "__main__":
    PAGE.write_text(page())
