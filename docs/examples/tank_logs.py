"""Writes tank.csv: 100 days of a heated tank, whose operator never lets it reach 80 degrees."""

import csv
from pathlib import Path

import numpy as np


def step(tank: float, set_point: float, booster: str, rng: np.random.Generator) -> float:
    """The temperature ten minutes later."""
    return tank + 0.2 * (set_point + 14 * (booster == "on") - tank) - 1 + rng.normal(0, 0.15)


def next_price(price: float, rng: np.random.Generator) -> float:
    return max(price + 0.03 * (1 - price) + rng.normal(0, 0.08), 0.1)


def main(path: Path) -> None:
    rng = np.random.default_rng(0)
    with path.open("w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["Day", "Tank (C)", "Price", "Set point", "Booster"])
        for day in range(100):
            tank, price = rng.uniform(62, 72), rng.uniform(0.5, 1.5)
            for moment in range(144):
                if moment % 12 == 0:
                    habit = rng.uniform(-10, 12)
                set_point = 72 + habit + 0.5 * (68 - tank) + rng.normal(0, 2)
                booster = "on" if rng.random() < (0.4 if tank < 66 else 0.15) else "off"
                if tank > 76:
                    set_point, booster = min(set_point, 82), "off"
                log.writerow([day, f"{tank:.2f}", f"{price:.3f}", f"{set_point:.1f}", booster])
                tank, price = step(tank, set_point, booster, rng), next_price(price, rng)


if __name__ == "__main__":
    main(Path("tank.csv"))
