"""The weights, batch and noise that both sides use. Each array follows from its name alone."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np

STORED = Path(__file__).parents[2] / "tests/stored/parity"
N_ROWS, N_OBSERVATIONS, N_ACTIONS, N_SAMPLES = 6, 3, 2, 4
HORIZON, N_DIFFUSION_STEPS, N_PLANS, N_QUANTILES = 32, 5, 3, 8
PLAN = (HORIZON, N_ACTIONS + N_OBSERVATIONS)
DISCOUNT = 0.99


def normal(name: str, *shape: int) -> np.ndarray:
    # NumPy promises never to change RandomState's stream.
    return np.random.RandomState(zlib.crc32(name.encode())).normal(size=shape).astype("f4")


def uniform(name: str, *shape: int) -> np.ndarray:
    return np.random.RandomState(zlib.crc32(name.encode())).uniform(size=shape).astype("f4")


def weights(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """For our variable of this name, in our layout."""
    values, kind = normal(name, *shape), name.rpartition("/")[2]
    if kind == "kernel":
        return values / np.float32(np.sqrt(shape[0]))
    if kind == "frequencies":
        return 3 * values
    return 1 + values / 10 if kind == "scale" else values / 10


def summary(name: str, gradient: np.ndarray) -> list[float]:
    """The norm and three random projections, which an error in any entry would move.

    DI-engine's QGPO has two million weights, and no setting to shrink them.
    """
    flat = np.ravel(gradient).astype("f8")
    return [float(np.linalg.norm(flat)), *(normal(f"{name}/probe", 3, flat.size) @ flat).tolist()]


def store(name: str, results: dict[str, Any]) -> None:
    """One entry a line, to seven digits."""
    lines = [f" {json.dumps(key)}: {json.dumps(_rounded(value))}" for key, value in results.items()]
    (STORED / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"Stored {len(results)} results for {name}.")


def _rounded(value: Any) -> Any:
    if isinstance(value, list):
        return [_rounded(entry) for entry in value]
    return value if isinstance(value, str) else float(f"{value:.7g}")


OBSERVATION = normal("observation", N_ROWS, N_OBSERVATIONS)
NEXT_OBSERVATION = normal("next_observation", N_ROWS, N_OBSERVATIONS)
ACTION = np.tanh(normal("action", N_ROWS, N_ACTIONS))
CHOICE = np.arange(N_ROWS) % N_ACTIONS
REWARD = normal("reward", N_ROWS)
TERMINAL = (np.arange(N_ROWS) == 2).astype("f4")
SUPPORT = np.tanh(normal("support", N_ROWS, N_SAMPLES, N_ACTIONS))
NEXT_SUPPORT = np.tanh(normal("next_support", N_ROWS, N_SAMPLES, N_ACTIONS))
PLANS = normal("plans", N_ROWS, *PLAN)
DIFFUSION_STEP = np.arange(N_ROWS) % N_DIFFUSION_STEPS

# The noise of each draw.
TIME = uniform("time", N_ROWS)
ACTION_NOISE = normal("action_noise", N_ROWS, N_ACTIONS)
SAMPLE_NOISE = normal("sample_noise", N_ROWS, N_SAMPLES, N_ACTIONS)
TARGET_NOISE = normal("target_noise", N_ROWS, N_SAMPLES, N_ACTIONS)
LATENT_NOISE = normal("latent_noise", N_ROWS, 2 * N_ACTIONS)
PROPOSAL_NOISE = normal("proposal_noise", N_ROWS, N_SAMPLES, 2 * N_ACTIONS)
PLAN_NOISE = normal("plan_noise", N_ROWS, *PLAN)
PLANNING_NOISE = normal("planning_noise", 1 + N_DIFFUSION_STEPS, 2 * N_PLANS, *PLAN)
