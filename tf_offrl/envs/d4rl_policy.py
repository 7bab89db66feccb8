"""The behaviour policy that some D4RL files carry."""

from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.core.layouts import ActionLayout, ObservationLayout
from tf_offrl.data.table import blaming
from tf_offrl.envs.stepping import Act

_LAYERS = ("fc0", "fc1", "last_fc", "last_fc_log_std")


def read_policy(
    path: Path, observations: ObservationLayout, actions: ActionLayout
) -> Callable[[int], Act]:
    """A tanh-Gaussian policy on two ReLU layers, which always samples."""
    with blaming(path), h5py.File(path, locking=False) as file:
        if "metadata/policy/fc0" not in file:
            raise InputError(f"{path} holds no policy. D4RL's medium-v2 and expert-v2 files do.")
        stored = file["metadata/policy"]
        layers = {name: (stored[name]["weight"][()], stored[name]["bias"][()]) for name in _LAYERS}
    sizes = layers["fc0"][0].shape[1], layers["last_fc"][0].shape[0]
    if sizes != (observations.size, actions.size):
        raise InputError(
            f"The policy in {path} maps {sizes[0]} observations to {sizes[1]} actions, but the "
            f"environment has {observations.size} and {actions.size}. Check --env_name."
        )

    def dense(name: str, inputs: np.ndarray) -> np.ndarray:
        weight, bias = layers[name]
        return inputs @ weight.T + bias

    def start(seed: int) -> Act:
        rng = np.random.default_rng(seed)

        def act(parts: list[np.ndarray], step: int) -> np.ndarray:
            hidden = np.maximum(dense("fc1", np.maximum(dense("fc0", parts[0]), 0)), 0)
            std = np.exp(np.clip(dense("last_fc_log_std", hidden), -20, 2))
            return np.tanh(rng.normal(dense("last_fc", hidden), std)).astype(np.float32)

        return act

    return start
