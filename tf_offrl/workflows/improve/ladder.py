"""The agents that `improve` tries, which of them go first, and how long each trains."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.config import gin_files, gin_reader
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.task import ACTION_MASK
from tf_offrl.data import hidden_state
from tf_offrl.data.dataset import Dataset
from tf_offrl.evaluation.off_policy.objective import Objective

_SECONDS_TO_START, _LEAST_SECONDS = 15, 15
_PASSES, _SHORTEST_SHARE, _SMALL_WIDTH = 100, 0.15, 64
_LARGE_LOG = 70_000  # Steps to train on. Beyond them, a short run says little of a long one.
_SCOUTS = ("3_rebrac", "4_bcq_loose")


@dataclasses.dataclass(frozen=True)
class Rung:
    """With `is_fixed`, the user chose its length. With `continues`, it starts from a run.

    The log is judged after the rungs that `go_first`, and the rest may then be left untried.
    """

    name: str
    agent: AgentSettings
    is_fixed: bool = False
    continues: bool = False
    goes_first: bool = True

    @property
    def is_clone(self) -> bool:
        return not self.agent.needs_rewards and not self.continues

    @property
    def uses_twin(self) -> bool:
        return type(self.agent).__name__ == "SVG"

    @property
    def cost(self) -> float:
        """Of an update on average, in updates of the clone."""
        return 1 if self.is_clone else 10 if self.uses_twin else 3


@functools.cache
def presets(kind: str) -> dict[str, AgentSettings]:
    """The files in gin_configs/ladder/<kind>, whose names give their order."""
    paths = sorted((gin_files.packaged_folder() / "ladder" / kind).glob("*.gin"))
    return {path.stem: gin_reader.parse([str(path)]).agent for path in paths}


def agent_names() -> list[str]:
    agents = [*presets("continuous").values(), *presets("discrete").values()]
    return list(dict.fromkeys(type(agent).__name__ for agent in agents))


def rungs_for(
    data: Dataset, objective: Objective, overrides: Mapping[str, Mapping[str, Any]]
) -> list[Rung]:
    """Each at the most updates that this much data can use, and for the horizon that is judged."""
    agents = presets("discrete" if data.action_layout.discrete else "continuous")
    names = list(dict.fromkeys(type(agent).__name__ for agent in agents.values()))
    if unused := set(overrides) - set(names):
        raise InputError(
            f"The settings of {min(unused)} have no effect, because the agents for these actions "
            f"are {', '.join(names)}."
        )
    frames, rungs = hidden_state.frames_needed(data), []
    for name, agent in agents.items():
        chosen = dict(overrides.get(type(agent).__name__, {}))
        if (rung := Rung(name, agent, "train_steps" in chosen)).uses_twin and not _suits_a_twin(
            data
        ):
            continue
        frames_chosen = chosen.get("frame_stack", frames)
        fitting: dict[str, Any] = {"frame_stack": frames, "stack_actions": frames_chosen > 1}
        if objective.kind == "discounted" and objective.discount and not rung.is_clone:
            fitting["discount"] = objective.discount
        if data.n_transitions < _LARGE_LOG:
            layers = {
                k: v
                for k, v in agent.values().items()
                if k.endswith(("actor_layers", "critic_layers", "value_layers"))
            }
            fitting |= {
                k: tuple(min(width, _SMALL_WIDTH) for width in v) for k, v in layers.items()
            }
        agent = agent.with_total_steps(chosen.get("train_steps", _useful_length(rung, data)))
        is_scout = name in _SCOUTS and (data.n_transitions < _LARGE_LOG or objective.is_one_step)
        rungs.append(
            dataclasses.replace(
                rung,
                agent=dataclasses.replace(agent, **fitting | chosen),
                goes_first=rung.is_clone or rung.uses_twin or rung.is_fixed or is_scout,
            )
        )
    return rungs


def _suits_a_twin(data: Dataset) -> bool:
    """It needs steps that follow one another, readings that are numbers, and no masks."""
    sample = data.observations[:: -(-len(data.observations) // 2000)]
    has_numbers = not np.isin(sample, (0, 1)).all()
    return data.lengths.max() > 1 and has_numbers and ACTION_MASK not in data.extras


def _useful_length(rung: Rung, data: Dataset) -> int:
    most = rung.agent.train_steps
    if rung.uses_twin:
        return most
    least = most * _SHORTEST_SHARE / (4 if data.lengths.max() == 1 else 1)
    return int(np.clip(_PASSES * data.n_transitions / rung.agent.batch_size, least, most))


def lengths_within(
    rungs: Sequence[Rung], seconds: float, n_workers: int, clone_rate: float
) -> dict[str, int]:
    """Updates for each rung that fits. `clone_rate` is the clone's updates a second, here."""
    n_rounds = max(-(-len(rungs) // n_workers), 1)
    n_rounds = int(np.clip(seconds // (_SECONDS_TO_START + _LEAST_SECONDS), 1, n_rounds))
    each = max(seconds / n_rounds - _SECONDS_TO_START, _LEAST_SECONDS / 3)
    # Of the later ones, the middle of the ladder comes first, since it suits most logs.
    first, later = ([rung for rung in rungs if rung.goes_first == flag] for flag in (True, False))
    central = sorted(later, key=lambda rung: abs(later.index(rung) - (len(later) - 1) / 2))
    return {
        rung.name: rung.agent.train_steps
        if rung.is_fixed
        else min(rung.agent.train_steps, max(1, int(each * clone_rate / rung.cost)))
        for rung in first + central[: max(n_rounds * n_workers - len(first), 0)]
    }
