"""The policy object that users call."""

from typing import Any

import numpy as np

from tf_offrl.core.acting import Actor
from tf_offrl.core.errors import InputError
from tf_offrl.evaluation.compiled_policy import CompiledPolicy


class LoadedPolicy:
    """Maps an observation, or a batch of them, to actions in the user's units.

    Call `reset()` when an episode starts: planners and frame stacks remember earlier steps.
    """

    def __init__(self, actor: Actor, seed: int = 0) -> None:
        self.label = actor.label
        self.action_labels = actor.task.actions.labels
        self._layout = actor.task.observations
        self._compiled = CompiledPolicy(actor)
        self._seed, self._n_calls = seed, 0
        self._state: list[Any] | None = None

    def __call__(self, observation: Any) -> np.ndarray:
        parts, single = self._parts(observation)
        seed = (self._seed, self._n_calls)
        action, self._state = self._compiled.step(parts, self._state_for(len(parts[0])), seed)
        self._n_calls += 1
        return action[0] if single else action

    def reset(self, seed: int | None = None) -> None:
        """Forgets the episode. With a seed, the noise also starts again from it."""
        self._state = None
        if seed is not None:
            self._seed, self._n_calls = seed, 0

    def explain(self, observation: Any) -> dict[str, np.ndarray]:
        """What lies behind the next action, such as a plan. It does not advance the policy."""
        parts, single = self._parts(observation)
        seed = (self._seed, self._n_calls)
        found = self._compiled.explain(parts, self._state_for(len(parts[0])), seed)
        return {name: value[0] if single else value for name, value in found.items()}

    def _state_for(self, n: int) -> list[Any]:
        if self._state is None:
            return self._compiled.initial_state(n)
        if self._state and len(self._state[0]) != n:
            raise InputError(
                f"The policy holds the state of {len(self._state[0])} episodes but was given {n}. "
                "Call reset() first."
            )
        return self._state

    def _parts(self, observation: Any) -> tuple[list[np.ndarray], bool]:
        try:
            parts = [np.asarray(p.pick(observation), np.float32) for p in self._layout.parts]
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(
                f"An observation must hold {self._layout.describe()}: {error!r}"
            ) from error
        single = parts[0].shape == self._layout.parts[0].shape
        parts = [part[None] for part in parts] if single else parts
        for part, expected in zip(parts, self._layout.parts, strict=True):
            if part.shape != (*parts[0].shape[:1], *expected.shape):
                raise InputError(
                    f"An observation must hold {self._layout.describe()}, with or without a "
                    f"leading batch axis, not shape {part.shape[single:]}."
                )
            if not np.isfinite(part).all():
                raise InputError("The observation holds NaN or an infinite value.")
        return parts, single
