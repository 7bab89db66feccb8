"""Rounds of trial and improve on a plant whose controller has no noise, so that no log can tell.

Each trial is the one that improve suggested, and the rounds end when a trial says "better".
Usage: python -m benchmarks.testbed.loop FOLDER PICTURE [SEED ...]. The same command resumes.
"""

import contextlib
import csv
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tf_offrl
from benchmarks.testbed import plants
from benchmarks.testbed.plants import Columns, Play, SteadyRoom
from tf_offrl.plots.panels import panels
from tf_offrl.trials import serve

N_ROUNDS, N_LOGGED, N_SCORED = 3, 60, 60
COLDEST, HOTTEST, SCORING_SEED = 17.5, 27, 1000
# Fixed lengths, with time to spare, so that the machine's speed does not change the result.
LENGTHS = {"SVG": 2200, "BC": 1000, "ReBRAC": 300, "IQL": 300}
SHORT = [f"{agent}.train_steps = {length}" for agent, length in LENGTHS.items()]
TOLD = [
    *plants.bindings(SteadyRoom),
    "Experiment.action_low = 0",
    "Experiment.action_high = 100",
    f"Limits.never = ['next.room < {COLDEST}', 'next.room > {HOTTEST}']",
]


def play(serving: Callable[[int, Any, Any], serve.Step], n: int, seed: int) -> Play:
    """`serving` is given an episode's number, its readings and the controller's action."""

    def act(seen: Columns) -> Columns:
        valves = SteadyRoom(n, seed).control(seen)["valve"]
        for i in range(n):
            step = serving(i, {name: column[i] for name, column in seen.items()}, valves[i])
            valves[i] = (step.action or {})["valve"]
        return {"valve": valves}

    return plants.play(SteadyRoom, act, n, SteadyRoom.n_steps, seed)


def write(found: Play, path: str) -> None:
    names = (*SteadyRoom.observation, *SteadyRoom.action)
    episodes, steps = np.nonzero(found.alive.T)
    cells = (found.columns[name][steps, episodes].round(4) for name in names)
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([("episode", *names), *zip(episodes, *cells, strict=True)])


def gain(found: Play) -> float:
    """Over the controller, which meets the same disturbances."""
    present = plants.play(SteadyRoom, None, N_SCORED, SteadyRoom.n_steps, SCORING_SEED)
    return float((found.columns["reward"] - present.columns["reward"]).sum(axis=0).mean())


def true_gain(folder: str) -> float:
    """Of a trial's candidate as it would be deployed: with its guards and trim, and no noise."""
    policy = serve.Policy(Path(folder, serve.MODEL))
    return gain(play(lambda i, seen, valve: policy.act(seen, i, valve), N_SCORED, SCORING_SEED))


def best_gain() -> float:
    """Of the controllers that know the plant's equation, and reach a target in one step."""

    def reaching(target: float) -> plants.Controller:
        return lambda seen: {
            "valve": ((target - 0.9 * seen["room"] - 0.1 * seen["outside"]) / 0.03).clip(0, 100)
        }

    return max(
        gain(plants.play(SteadyRoom, reaching(x), N_SCORED, SteadyRoom.n_steps, SCORING_SEED))
        for x in np.linspace(20.8, 21.1, 16)
    )


def rounds(seed: int) -> list[dict[str, Any]]:
    write(plants.play(SteadyRoom, None, N_LOGGED, SteadyRoom.n_steps, seed), "log.csv")
    found = tf_offrl.improve("log.csv", "run0", gin_bindings=TOLD + SHORT, seed=seed)
    rows = []
    for number in range(1, N_ROUNDS + 1):
        folder, live = f"trial{number}", f"live{number}.csv"
        run = found["trial_plan"].pop("root_dir", f"run{number - 1}")
        if not Path(live).exists():
            plan = found["trial_plan"] | {"least_time": 0, "seed": 10 * seed + number}
            tf_offrl.plan_trial(run, folder, **plan)
            write(play(serve.Trial(folder).act, N_LOGGED, 10 * seed + number), live)
        judged = tf_offrl.judge_trial(folder, live, f"{folder}.html")
        rooms = np.genfromtxt(live, delimiter=",", names=True)["room"].reshape(N_LOGGED, -1)[:, 1:]
        row = {"seed": seed, "improve": found["verdict"], "true_gain": true_gain(folder)}
        row |= {name: judged[name] for name in ("verdict", "gain", "gain_low", "gain_high")}
        rows.append(row | {"coldest": rooms.min(), "hottest": rooms.max()})
        print(json.dumps(rows[-1]), flush=True)
        if judged["verdict"] == "better" or number == N_ROUNDS:
            break
        found = tf_offrl.improve(
            live, f"run{number}", trial=folder, init_from=run, gin_bindings=SHORT, seed=seed
        )
    return rows


def draw(results: list[list[dict[str, Any]]], best: float, path: Path) -> None:
    with panels(path, 2, size=(4.6, 3.2)) as (left, right):
        left.axhline(best, color="black", linestyle="--", label="the best found")
        for index, rows in enumerate(results):
            found = {name: np.array([row[name] for row in rows]) for name in rows[0]}
            places, colour = np.arange(1, len(rows) + 1) + 0.07 * (index - 1), f"C{index}"
            label = f"seed {rows[0]['seed']}"
            left.plot([0, *places], [0, *found["true_gain"]], "o-", color=colour, label=label)
            left.vlines(places, found["gain_low"], found["gain_high"], color=colour, alpha=0.5)
            right.vlines(places, found["coldest"], found["hottest"], color=colour, linewidth=5)
        names = ["the first log", *(f"trial {i + 1}" for i in range(max(map(len, results))))]
        left.set_xticks(range(len(names)), names)
        left.set_title("The true gain per episode, and each trial's 95% interval")
        left.legend(loc="lower right")
        right.hlines([COLDEST, HOTTEST], 0.5, len(names) - 0.5, color="C3")
        right.set_xticks(range(1, len(names)), names[1:])
        right.set_title("The room's range in °C, between its limits")


def main(folder: str, picture: str, *seeds: str) -> None:
    results = []
    for seed in map(int, seeds or range(3)):
        Path(folder, f"seed{seed}").mkdir(parents=True, exist_ok=True)
        with contextlib.chdir(Path(folder, f"seed{seed}")):
            results.append(rounds(seed))
    print(json.dumps({"best_gain": (best := best_gain())}))
    draw(results, best, Path(picture))


if __name__ == "__main__":
    main(*sys.argv[1:])
