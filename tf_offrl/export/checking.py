"""Comparing an export, in the runtime that it is for, with the checkpoint that it came from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_offrl.base.errors import TrainingError, first_line
from tf_offrl.core.random import FedKey, Key
from tf_offrl.export.guards import Guarded
from tf_offrl.export.probes import probe_observations

_TOLERANCE = 1e-3  # In half-widths of the action box.
_N_STEPS = 3  # For a policy with state.


class Reloaded(NamedTuple):
    """Each of `calls` takes a batch for each input and the noise, and keeps its own state.

    If `n_noise` is None, they ignore the noise and draw from the seeds (0, 0), (0, 1) and so on.
    """

    calls: Sequence[Callable[[Sequence[np.ndarray], np.ndarray], Mapping[str, Any]]]
    n_noise: int | None = None
    n_probes: int = 16
    takes_nan: bool = True


def largest_difference(guarded: Guarded, reloaded: Reloaded) -> float:
    """In the user's units. Raises if it is more than rounding explains."""
    n, layout, user_policy = reloaded.n_probes, guarded.task.actions, guarded.user_policy
    n_steps, rng = _N_STEPS if user_policy.stateful else 1, np.random.default_rng(0)
    probes = probe_observations(guarded.task, n * n_steps)
    if guarded.max_change is not None:
        drawn = rng.uniform(layout.low, layout.high, (n * n_steps, layout.size))
        probes.append(drawn.astype(np.float32).reshape(-1, *layout.shape))
    if reloaded.takes_nan:
        probes[0][n - 2 : n] = np.reshape([np.nan, np.inf], (2, *[1] * (probes[0].ndim - 1)))

    def act(parts: list[tf.Tensor], state: Any, noise: tf.Tensor, step: tf.Tensor) -> Any:
        key = Key.at(0, step) if reloaded.n_noise is None else FedKey(noise)
        return guarded.step(parts, state, key)

    state, errors, traced = guarded.initial_state(n), [], None
    for step in range(n_steps):
        parts = [probe[step * n :][:n] for probe in probes]
        noise = rng.standard_normal((n, reloaded.n_noise or 0), np.float32)
        given = tf.nest.map_structure(tf.convert_to_tensor, (parts, state, noise, step))
        traced = traced or tf.function(act, autograph=False).get_concrete_function(*given)
        expected, state = traced(*given)
        for call in reloaded.calls:
            try:
                found = call(parts, noise)
            except Exception as error:  # Each runtime has errors of its own.
                reason = first_line(error)
                raise TrainingError(
                    f"The export fails to run, so it was not kept: {reason}."
                ) from error
            if any(not np.array_equal(found[name], expected[name]) for name in guarded.outputs[1:]):
                raise TrainingError("The export misjudges its inputs, so it was not kept.")
            errors.append(np.abs(np.subtract(found["action"], expected["action"])).reshape(n, -1))
    if not (np.array(errors) <= (0 if layout.discrete else _TOLERANCE * layout.half_width)).all():
        raise TrainingError(
            f"The export's actions differ from the checkpoint's by {np.max(errors):.3g}, so "
            "it was not kept."
        )
    return float(np.max(errors))
