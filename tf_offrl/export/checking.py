"""Comparing a reloaded export with the checkpoint that it came from."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_offrl.base.errors import TrainingError
from tf_offrl.core.random import Key
from tf_offrl.core.task import ACTION_MASK, GOAL, PREVIOUS_REWARD, Task
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.export.saved_model import Reloaded

N_PROBES = 16
_TOLERANCE = 1e-3  # In half-widths of the action box.


def probe_observations(task: Task, n: int = N_PROBES) -> list[np.ndarray]:
    """Made-up observations within the range of the data, a batch for each of the inputs."""
    layout, statistics, rng = (
        task.observations,
        task.observation_statistics,
        np.random.default_rng(0),
    )
    flat = rng.integers(0, 256, (n, *layout.shape)).astype(float)
    if statistics is not None:
        drawn = rng.normal(statistics.mean, statistics.std, (n, len(statistics.mean)))
        flat[:, ~layout.pixels] = np.clip(drawn, statistics.low, statistics.high)
    nested = layout.unflatten(flat)
    parts = [np.asarray(part.pick(nested), np.float32) for part in layout.parts]
    drawn = rng.random((n, task.actions.size))
    mask = drawn >= np.minimum(drawn.max(axis=1, keepdims=True), 0.5)
    extras = {ACTION_MASK: mask, PREVIOUS_REWARD: np.zeros(n)}
    if task.goal_columns:
        extras[GOAL] = np.roll(flat, 1, axis=0)[:, task.goal_columns]
    return [*parts, *(extras[part.name].astype(np.float32) for part in task.extra_inputs)]


def largest_difference(user_policy: UserPolicy, reloaded: Sequence[Reloaded]) -> float:
    """In the user's units. Raises if it is more than rounding explains."""
    parts, layout = probe_observations(user_policy.task), user_policy.task.actions
    act = tf.function(
        lambda: user_policy.step(parts, user_policy.policy.initial_state(N_PROBES), Key.at(0, 0)),
        autograph=False,
    )
    expected = act()[0].numpy().reshape(N_PROBES, -1)
    errors = np.abs([call(parts).reshape(N_PROBES, -1) - expected for call in reloaded])
    if not (errors <= (0 if layout.discrete else _TOLERANCE * layout.half_width)).all():
        raise TrainingError(
            f"The export's actions differ from the checkpoint's by {errors.max():.3g}, so "
            "it was not kept."
        )
    return float(errors.max())
