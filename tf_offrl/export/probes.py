"""Inputs on which to try a policy when no data is at hand."""

import numpy as np

from tf_offrl.core.task import ACTION_MASK, GOAL, PREVIOUS_REWARD, Task


def probe_observations(task: Task, n: int) -> list[np.ndarray]:
    """Made-up observations within the range of the data, a batch for each of the inputs."""
    layout, statistics = task.observations, task.observation_statistics
    rng = np.random.default_rng(0)
    flat = rng.integers(0, 256, (n, *layout.shape)).astype(float)
    if statistics is not None:
        drawn = rng.normal(statistics.mean, statistics.std, (n, len(statistics.mean)))
        flat[:, ~layout.pixels] = np.clip(drawn, statistics.low, statistics.high)
    if layout.encoding:
        owners = layout.encoding.owners
        for block in (np.flatnonzero(owners == i) for i in set(owners[~layout.encoding.is_number])):
            flat[:, block] = rng.integers(len(block), size=(n, 1)) == np.arange(len(block))
    nested = layout.unflatten(flat)
    parts = [np.asarray(part.pick(nested), np.float32) for part in layout.parts]
    drawn = rng.random((n, task.actions.size))
    mask = drawn >= np.minimum(drawn.max(axis=1, keepdims=True), 0.5)
    extras = {ACTION_MASK: mask, PREVIOUS_REWARD: np.zeros(n)}
    if task.goal_columns:
        extras[GOAL] = np.roll(flat, 1, axis=0)[:, task.goal_columns]
    return [*parts, *(extras[part.name].astype(np.float32) for part in task.extra_inputs)]
