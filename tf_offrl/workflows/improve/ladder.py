"""The agents that `improve` tries, from the clone to the boldest, and how long each trains."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.config import gin_files, gin_reader
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.data import hidden_state
from tf_offrl.data.dataset import Dataset

_COST_OF_AN_UPDATE = 4.5  # In updates of the clone.
_SECONDS_TO_START, _LEAST_SECONDS = 15, 15
_PASSES, _SHORTEST_SHARE = 100, 0.2
_LONG_MEMORY, _MOST_INPUTS = 16, 256


@dataclasses.dataclass(frozen=True)
class Rung:
    """With `is_fixed`, the user chose its length. With `continues`, it starts from a run."""

    name: str
    agent: AgentSettings
    is_fixed: bool = False
    continues: bool = False

    @property
    def is_clone(self) -> bool:
        return not self.agent.needs_rewards and not self.continues


@functools.cache
def presets(kind: str) -> dict[str, AgentSettings]:
    """The files in gin_configs/ladder/<kind>, whose names give their order."""
    paths = sorted((gin_files.packaged_folder() / "ladder" / kind).glob("*.gin"))
    return {path.stem: gin_reader.parse([str(path)]).agent for path in paths}


def agent_names() -> list[str]:
    agents = [*presets("continuous").values(), *presets("discrete").values()]
    return list(dict.fromkeys(type(agent).__name__ for agent in agents))


def rungs_for(data: Dataset, overrides: Mapping[str, Mapping[str, Any]]) -> list[Rung]:
    """Each at the most updates that this much data can use."""
    agents = presets("discrete" if data.action_layout.discrete else "continuous")
    names = list(dict.fromkeys(type(agent).__name__ for agent in agents.values()))
    if unused := set(overrides) - set(names):
        raise InputError(
            f"The settings of {min(unused)} have no effect, because the agents for these actions "
            f"are {', '.join(names)}."
        )
    stack: Any = {"frame_stack": hidden_state.FRAMES} if hidden_state.history_helps(data) else {}
    rungs = []
    for name, agent in agents.items():
        chosen = overrides.get(type(agent).__name__, {})
        least = agent.train_steps * _SHORTEST_SHARE / (4 if data.lengths.max() == 1 else 1)
        useful = np.clip(_PASSES * data.n_transitions / agent.batch_size, least, agent.train_steps)
        agent = agent.with_total_steps(chosen.get("train_steps", int(useful)))
        rung = Rung(
            name, dataclasses.replace(agent, **stack | dict(chosen)), "train_steps" in chosen
        )
        rungs.append(rung)
        if rung.is_clone and stack and rung.agent.frame_stack > 1 and not rung.agent.stack_actions:
            # A controller's integrator shows only in many of its past actions. With a few, the
            # clone learns that a warm room goes with an open valve, and runs away.
            width = data.observation_layout.size + data.action_layout.size
            frames = max(rung.agent.frame_stack, min(_LONG_MEMORY, _MOST_INPUTS // width))
            agent = dataclasses.replace(rung.agent, frame_stack=frames, stack_actions=True)
            rungs.append(dataclasses.replace(rung, name=f"{name}_of_actions", agent=agent))
    return rungs


def lengths_within(
    rungs: Sequence[Rung], seconds: float, n_workers: int, clone_rate: float
) -> dict[str, int]:
    """Updates for each rung that fits. `clone_rate` is the clone's updates a second, here."""
    n_rounds = max(-(-len(rungs) // n_workers), 1)
    n_rounds = int(np.clip(seconds // (_SECONDS_TO_START + _LEAST_SECONDS), 1, n_rounds))
    each = max(seconds / n_rounds - _SECONDS_TO_START, _LEAST_SECONDS / 3)
    # The user's own come first, and then the middle of the ladder, which suits most logs.
    own = [rung for rung in rungs if rung.is_fixed or rung.continues]
    others = [rung for rung in rungs if rung not in own]
    central = sorted(others, key=lambda rung: abs(others.index(rung) - (len(others) - 1) / 2))
    kept = own + central[: max(n_rounds * n_workers - len(own), 0)]
    affordable = max(1, int(each * clone_rate / _COST_OF_AN_UPDATE))
    return {
        rung.name: rung.agent.train_steps
        if rung.is_fixed
        else min(rung.agent.train_steps, affordable)
        for rung in rungs
        if rung in kept
    }
