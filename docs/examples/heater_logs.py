"""Writes logs of a room, heated by an operator who overshoots and undershoots.

heater.csv has 200 days, and colder.csv has the 100 colder days that follow.
"""

import csv
from collections.abc import Callable
from pathlib import Path

import numpy as np

COMFORTABLE = 21.0


def step(room: float, outside: float, power: float) -> tuple[float, float]:
    """The temperature ten minutes later, and the reward: comfort, less the cost of power."""
    room += 0.03 * power - 0.08 * (room - outside)
    return room, -abs(room - COMFORTABLE) - 0.002 * power


def main(
    path: str | Path,
    days: range = range(200),
    coldest: float = -5,
    control: Callable[[int, dict[str, float], float], float] | None = None,
) -> None:
    """`control` is given the day, the readings and the operator's power, and has the last word."""
    rng = np.random.default_rng(days.start)
    with open(path, "w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["Day", "Minute", "Room (C)", "Outside (C)", "Power (%)", "Reward"])
        for day in days:
            room, outside = rng.uniform(12, 26), rng.uniform(coldest, coldest + 17)
            for minute in range(0, 1000, 10):
                power = float(np.clip(rng.normal(45 + 2 * (COMFORTABLE - room), 30), 0, 100))
                if control:
                    power = control(day, {"Room (C)": room, "Outside (C)": outside}, power)
                following, reward = step(room, outside, power)
                log.writerow(
                    [day, minute, *(f"{value:.3f}" for value in (room, outside, power, reward))]
                )
                room = following


if __name__ == "__main__":
    main(Path("heater.csv"))
    main(Path("colder.csv"), range(200, 300), coldest=-14)
