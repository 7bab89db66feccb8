"""Which runs a sweep consists of. Every one is checked before any starts."""

import ast
import dataclasses
import hashlib
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tf_offrl.agents import AGENT_MODULES
from tf_offrl.base.errors import InputError
from tf_offrl.config import consent, gin_files, gin_reader
from tf_offrl.config.experiment import Experiment

_TARGET = re.compile(r"\s*([\w./]+)\.(\w+)\s*=(.*)", re.DOTALL)


@dataclasses.dataclass(frozen=True)
class Job:
    """`config` is the run's whole gin file, so a worker needs none of the sweep's own files."""

    name: str
    root_dir: Path
    config: str
    snapshot: Path | None = None  # The data as it was read, in place of the config's dataset.


def plan_sweep(
    root_dir: Path,
    agent_files: Sequence[str],
    datasets: Sequence[str],
    seeds: Sequence[int],
    *,
    env_names: Sequence[str] = (),
    bindings: Sequence[str] = (),
    varied: Sequence[str] = (),
    trusted: bool | None = None,
) -> list[Job]:
    """A binding or a varied setting that names an agent applies to that agent alone."""
    if len(env_names) not in (0, 1, len(datasets)):
        raise InputError("Give --env_name once, or once for each --dataset.")
    environments = (
        list(env_names) if len(env_names) > 1 else [*env_names, None][:1] * max(len(datasets), 1)
    )
    sources: list[str | None] = [*datasets] or [None]
    jobs, used = [], set()
    trust = {"Experiment.trust_env_code": True} if trusted else {}
    agents = [_agent_in(name, datasets, trust) for name in agent_files]
    for agent_file, agent in zip(agent_files, agents, strict=True):
        others = {*AGENT_MODULES, *agents} - {agent}
        fixed, grid = (
            [text for text in texts if _owner(text) not in others] for texts in (bindings, varied)
        )
        used |= {*fixed, *grid}
        for (dataset, env_name), choice, seed in itertools.product(
            zip(sources, environments, strict=True),
            itertools.product(*map(_choices, grid)),
            seeds,
        ):
            given = {"dataset": dataset, "env_name": env_name, "seed": seed}
            flags = {
                f"Experiment.{name}": value for name, value in given.items() if value is not None
            }
            experiment, config = gin_reader.parse_and_flatten(
                [agent_file], [*fixed, *choice], flags | trust
            )
            label = "-".join(
                [gin_files.find(agent_file).stem, *(_TARGET.sub(r"\2=\3", b) for b in choice)]
            )
            jobs.append(_job(root_dir, experiment, config, label))
    if unused := [text for text in (*bindings, *varied) if text not in used]:
        raise InputError(f"{unused[0]!r} has no effect: no agent in the sweep has that name.")
    names = [job.name for job in jobs]
    if repeats := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"Two runs would share {repeats[0]}. Give gin files and datasets distinct names."
        )
    return jobs


def _agent_in(agent_file: str, datasets: Sequence[str], trust: dict[str, Any]) -> str:
    path = gin_files.find(agent_file)
    around = [dataset for dataset in datasets if consent.foreign_folder(path, dataset)]
    flags = trust | ({"Experiment.dataset": around[0]} if around else {})
    return type(gin_reader.parse([agent_file], (), flags).agent).__name__


def _owner(text: str) -> str | None:
    match = _TARGET.fullmatch(text)
    return re.split(r"[./]", match[1])[-1] if match else None


def _choices(varied: str) -> list[str]:
    match = _TARGET.fullmatch(varied)
    try:
        values = ast.literal_eval(match[3].strip()) if match else None
    except (ValueError, SyntaxError):
        values = None
    if not match or not isinstance(values, list) or not values:
        raise InputError(f"Cannot read --vary={varied!r}. Write Name.setting=[first, second].")
    return [f"{match[1]}.{match[2]}={value!r}" for value in values]


def _job(root_dir: Path, experiment: Experiment, config: str, label: str) -> Job:
    experiment.require_agent()
    source = experiment.dataset
    if not source:
        raise InputError(f"{label} has no dataset. Pass --dataset.")
    if os.path.exists(source):  # Workers may start in another folder.
        config += f"Experiment.dataset = {os.path.abspath(source)!r}\n"
        source = Path(source).stem
    name = f"{_folder_name(source)}/{_folder_name(label)}/seed{experiment.seed}"
    return Job(name, root_dir.absolute() / name, config)


def _folder_name(text: str) -> str:
    name = re.sub(r"[^\w.=-]+", "_", text.replace("'", "")).strip("_.") or "_"
    return (
        name if len(name) <= 100 else f"{name[:90]}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    )
