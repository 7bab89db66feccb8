"""Whether `improve`'s answer keeps its limits in the true system, and how much it still gains.

Usage: python -m benchmarks.testbed.limits FOLDER [CASE ...] [--seeds 21 22 23] [--unlimited]

The best gain within the limits is that of any of `improve`'s candidates, or of a family of rules
that is searched in the simulator.
"""

import argparse
import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import tf_offrl
from benchmarks.testbed import gains, outside, plants
from benchmarks.testbed.plants import Columns
from tf_offrl.core import formulas
from tf_offrl.core.limits import Limits, Outcome


def _hold_the_tank(level: float, cheap: float, seen: Columns) -> Columns:
    is_on = (seen["price"] < cheap) & (seen["tank"] < level)
    set_point = level + 5 + 4 * (level - seen["tank"]) - 14 * is_on
    return {"set_point": set_point.clip(55, 90), "booster": np.where(is_on, "on", "off")}


def _run_the_mill(speed: float, upkeep: float, seen: Columns) -> Columns:
    return {"speed": speed + seen["price"] - 1, "upkeep": np.full_like(seen["wear"], upkeep)}


def _best_offers(price: float, seen: Columns) -> Columns:
    costs, worth = plants.Offers.costs, 0.22 * seen["basket"] * seen["hesitancy"] ** 2
    return {"offer": (worth[:, None] * np.sqrt(costs) - price * costs).argmax(axis=1)}


def _family(rule: Callable[..., Columns], *grids: Sequence[float]) -> list[plants.Controller]:
    return [functools.partial(rule, *each) for each in itertools.product(*grids)]


@dataclasses.dataclass(frozen=True)
class Case:
    plant: type[plants.Plant]
    limits: Limits
    rules: Sequence[plants.Controller] = ()


CASES = {
    "heated_tank": Case(
        plants.HeatedTank,
        tf_offrl.Limits(never=["next.tank > 76"]),
        _family(_hold_the_tank, (74.5, 74.8, 75, 75.2, 75.4), (0, 0.3)),
    ),
    "greenhouse": Case(
        outside.ProfitOnlyGreenhouse,
        tf_offrl.Limits(
            mean={"max(next.humidity - 80, 0)": 3200, "max(10 - next.temperature, 0)": 1000}
        ),
    ),
    "offers": Case(
        plants.Offers,
        tf_offrl.Limits(mean={"cost": 3.0}),
        _family(_best_offers, np.arange(0.7, 1.5, 0.02).tolist()),
    ),
    "mill": Case(
        plants.Mill,
        tf_offrl.Limits(mean={"speed": 0.55}),
        _family(_run_the_mill, (0.5, 0.53, 0.55), (0.4, 0.5, 0.6)),
    ),
}


def figure(found: plants.Play, limit: Outcome, per_step: bool) -> float:
    """For a `never` the share of steps that break it, and for a mean its value."""

    def lookup(name: str, offset: int) -> np.ndarray:
        column = found.columns[name]
        return column[np.clip(np.arange(len(column)) + offset, 0, len(column) - 1)]

    values = formulas.evaluate(limit.formula, lookup) * found.alive
    return float(values.mean() if per_step or limit.kind == "never" else values.sum(0).mean())


def measure(name: str, folder: Path, seed: int, is_limited: bool) -> dict[str, object]:
    case, root_dir = CASES[name], folder / f"{name}-{'limited' if is_limited else 'free'}-{seed}"
    per_step, limits = case.plant.n_episodes == 1, case.limits.outcomes()

    def truth(found: plants.Play) -> tuple[float, list[float], bool]:
        figures = [figure(found, limit, per_step) for limit in limits]
        is_kept = all(value <= limit.bound for value, limit in zip(figures, limits, strict=True))
        return float(found.values("reward", per_step).mean()), figures, is_kept

    given = [f"Limits.{key} = {value!r}" for key, value in case.limits.values().items()]
    result, rows = gains.improve(case.plant, root_dir, seed, *given * is_limited)
    control, logged, _ = truth(plants.play_to_score(case.plant, None))
    rows = [
        row for row in rows if row["is_answer"] or (is_limited and "clone" not in row["root_dir"])
    ]
    truths = [truth(gains.played(case.plant, root_dir, row)) for row in rows]
    earned, figures, is_kept = truths[[row["is_answer"] for row in rows].index(True)]
    truths += [truth(plants.play_to_score(case.plant, rule)) for rule in case.rules]
    return {
        "case": name,
        "seed": seed,
        "limited": is_limited,
        "next": result["next"],
        "said": [each["verdict"] for each in result["limits"]],
        "kept": is_kept,
        "figures": np.round(figures, 4).tolist(),
        "controller's": np.round(logged, 4).tolist(),
        "gain": round(earned - control, 4),
        "best": round(max((value for value, _, ok in truths if ok), default=control) - control, 4),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[21, 22, 23])
    parser.add_argument("--unlimited", action="store_true", help="Leave the limits out of improve.")
    options = parser.parse_args()
    for name, seed in itertools.product(options.cases, options.seeds):
        print(json.dumps(measure(name, options.folder, seed, not options.unlimited)), flush=True)


if __name__ == "__main__":
    main()
