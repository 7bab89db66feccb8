"""A slow room that shows only part of its state, under a PI controller that hardly explores."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

DAY = 288  # Steps of five minutes.
Controller = Callable[[np.ndarray], np.ndarray]  # From [rooms, 2] readings to a valve's opening.


def pi_controller(rng: np.random.Generator, n_rooms: int) -> Controller:
    """Its set point is a degree too warm, and its valve is a little unsteady."""
    integral = np.full(n_rooms, 45.0)

    def act(readings: np.ndarray) -> np.ndarray:
        error = 22 - readings[:, 0]
        integral[:] = (integral + 0.25 * error).clip(0, 100)
        return integral + 12 * error + rng.normal(0, 4, n_rooms)

    return act


def simulate(act: Controller, n_rooms: int, n_steps: int, seed: int) -> np.ndarray:
    """[steps, rooms, 4]: the room's and the outside temperature, the valve, and the reward.

    The radiator's and the walls' temperatures are hidden.
    """
    rng, rows = np.random.default_rng(seed), []
    room, walls, radiator, weather = (np.full(n_rooms, start) for start in (21.5, 21.5, 45.0, 0.0))
    for step in range(n_steps):
        weather += -0.004 * weather + rng.normal(0, 0.2, n_rooms)
        outside = 6 + 4 * np.sin(2 * np.pi * step / DAY) + weather
        readings = np.column_stack([room + rng.normal(0, 0.02, n_rooms), outside])
        valve = np.reshape(act(readings), -1).clip(0, 100)
        radiator += 0.25 * (valve - radiator)
        room += 0.007 * radiator + 0.05 * (walls - room) + 0.02 * (outside - room)
        walls += 0.01 * (room - walls)
        rows.append(np.column_stack([readings, valve, -abs(room - 21) - 0.003 * valve]))
    return np.array(rows)


def write_log(path: Path, n_days: int = 60, seed: int = 0) -> None:
    """One unbroken stretch, with a clock."""
    rows = simulate(pi_controller(np.random.default_rng([seed, 1]), 1), 1, n_days * DAY, seed)[:, 0]
    table = np.column_stack([300 * np.arange(len(rows)), rows])
    header = "timestamp,obs_room,obs_outside,action,reward"
    np.savetxt(path, table, "%.10g", ",", header=header, comments="")


def daily_return(act: Controller, n_rooms: int = 20) -> float:
    return float(simulate(act, n_rooms, 4 * DAY, seed=1000)[..., 3].mean() * DAY)


def policy_return(policy: Callable[..., np.ndarray]) -> float:
    """The readings go by name, since a policy's own order of columns is not the file's."""
    return daily_return(lambda rows: policy({"obs_room": rows[:, 0], "obs_outside": rows[:, 1]}))
