"""Small plants, each with a plausible controller and one difficulty that real plants have."""

import csv
import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

Columns = dict[str, np.ndarray]  # A value for each of the copies that run side by side.
Controller = Callable[[Columns], Columns]


class Plant:
    """`n` copies of a plant. A subclass sets its state in `start`.

    A log has `n_episodes` of `n_steps`. With one episode, it is a run that never stops.
    """

    observation: tuple[str, ...]
    action: tuple[str, ...]
    n_episodes: int
    n_steps: int
    formula: str | None = None
    n_played = 200  # Episodes behind a true value.

    def __init__(self, n: int, seed: int) -> None:
        self.n, self.rng, self.t = n, np.random.default_rng([seed, 0]), 0
        self.hand = np.random.default_rng([seed, 1])  # The controller's own noise.
        self.start()

    def start(self) -> None:
        raise NotImplementedError

    def read(self) -> Columns:
        raise NotImplementedError

    def step(self, action: Columns) -> Columns:
        """Gives `reward`, perhaps `terminal`, and any further columns to log."""
        raise NotImplementedError

    def control(self, seen: Columns) -> Columns:
        raise NotImplementedError

    def noise(self, std: Any) -> np.ndarray:
        return std * self.rng.normal(size=self.n)

    def dither(self, std: float) -> np.ndarray:
        return std * self.hand.normal(size=self.n)


@dataclasses.dataclass(frozen=True)
class Play:
    """Each column is [steps, episodes]. `alive` is False after a termination."""

    columns: Columns
    alive: np.ndarray

    def values(self, column: str, per_step: bool) -> np.ndarray:
        sums = (self.columns[column] * self.alive).sum(axis=0)
        return sums / len(self.alive) if per_step else sums


def play(kind: type[Plant], act: Controller | None, n: int, n_steps: int, seed: int) -> Play:
    """With no `act`, the plant's own controller acts."""
    plant, rows, alive = kind(n, seed), [], [np.ones(n, bool)]
    for plant.t in range(n_steps):
        seen = plant.read()
        action = (act or plant.control)(seen)
        rows.append({k: np.copy(v) for k, v in (seen | action).items()} | plant.step(action))
        alive.append(alive[-1] & ~rows[-1].get("terminal", np.zeros(n, bool)))
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return Play(columns, np.array(alive[:-1]))


def write_log(kind: type[Plant], path: Path, seed: int, n_steps: int | None = None) -> None:
    found = play(kind, None, kind.n_episodes, n_steps or kind.n_steps, seed)
    episodes, steps = np.nonzero(found.alive.T)
    table = {"episode": episodes} if kind.n_episodes > 1 else {"timestamp": 300 * steps}
    for name, column in found.columns.items():
        values = column[steps, episodes]
        table[name] = np.char.mod("%.7g", values) if values.dtype.kind in "fb" else values
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(table), *zip(*table.values(), strict=True)])


def log_in(folder: Path, kind: type[Plant], seed: int) -> Path:
    """It is written only once."""
    if not (path := folder / f"{kind.__name__}-{seed}.csv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_log(kind, path, seed)
    return path


def bindings(kind: type[Plant]) -> list[str]:
    """All that `improve` is told: the columns and the reward."""
    told = {"observation": list(kind.observation), "action": list(kind.action)}
    reward: Mapping[str, Any] = {"reward_formula": kind.formula} if kind.formula else {}
    return [f"TableColumns.{name} = {value!r}" for name, value in {**told, **reward}.items()]


def play_to_score(kind: type[Plant], act: Controller | None) -> Play:
    """Every policy meets the same disturbances. A run that never stops is played for long."""
    if kind.n_episodes == 1:
        return play(kind, act, 12, 4000, seed=1000)
    return play(kind, act, kind.n_played, kind.n_steps, seed=1000)


class Room(Plant):
    """Slow, with a hidden radiator and walls. Its PI controller is set a degree too warm."""

    observation, action, n_episodes, n_steps = ("room", "outside"), ("valve",), 1, 60 * 288
    unsteadiness = 4.0

    def start(self) -> None:
        starts = (21.5, 21.5, 45.0, 0.0, 45.0)
        self.room, self.walls, self.radiator, self.weather, self.integral = (
            np.full(self.n, start) for start in starts
        )

    def read(self) -> Columns:
        self.weather += self.noise(0.2) - 0.004 * self.weather
        self.outside = 6 + 4 * np.sin(2 * np.pi * self.t / 288) + self.weather
        return {"room": self.room + self.noise(0.02), "outside": self.outside}

    def step(self, action: Columns) -> Columns:
        valve = action["valve"].clip(0, 100)
        self.radiator += 0.25 * (valve - self.radiator)
        self.room += 0.007 * self.radiator + 0.05 * (self.walls - self.room)
        self.room += 0.02 * (self.outside - self.room)
        self.walls += 0.01 * (self.room - self.walls)
        return {"reward": -abs(self.room - 21) - 0.003 * valve}

    def control(self, seen: Columns) -> Columns:
        error = 22 - seen["room"]
        self.integral = (self.integral + 0.25 * error).clip(0, 100)
        return {"valve": (self.integral + 12 * error + self.dither(self.unsteadiness)).clip(0, 100)}


class SteadyRoom(Plant):
    """A quick room under a proportional controller with no noise at all, so no log can tell."""

    observation, action, n_episodes, n_steps = ("room", "outside"), ("valve",), 200, 100
    formula = "-abs(next.room - 21) - 0.005 * valve"

    def start(self) -> None:
        self.room, self.outside = self.rng.uniform(17, 25, self.n), self.rng.uniform(0, 12, self.n)

    def read(self) -> Columns:
        return {"room": self.room, "outside": self.outside}

    def step(self, action: Columns) -> Columns:
        valve = action["valve"].clip(0, 100)
        self.room = self.room + 0.1 * (self.outside - self.room) + 0.03 * valve + self.noise(0.1)
        self.outside = self.outside + self.noise(0.1)
        return {"reward": -abs(self.room - 21) - 0.005 * valve}

    def control(self, seen: Columns) -> Columns:
        return {"valve": (60 + 6 * (22.5 - seen["room"])).clip(0, 100)}


class Pipe(Plant):
    """Heated water arrives 12 steps late, and nothing logged shows what is on its way."""

    observation, action, n_episodes, n_steps = ("outlet", "inlet", "target"), ("heater",), 50, 500
    formula = "exp(-((next.outlet - target) / 2) ** 2) - 0.002 * heater"
    n_played = 60

    def start(self) -> None:
        self.inlet, self.target = 15 + self.noise(2), self.rng.uniform(35, 45, self.n)
        self.outlet, self.integral = self.inlet + 25, np.full(self.n, 50.0)
        self.on_its_way = [self.outlet] * 12

    def read(self) -> Columns:
        return {"outlet": self.outlet, "inlet": self.inlet, "target": self.target}

    def step(self, action: Columns) -> Columns:
        heater = action["heater"].clip(0, 100)
        self.on_its_way.append(self.inlet + 0.5 * heater)
        self.outlet = self.outlet + 0.2 * (self.on_its_way.pop(0) - self.outlet) + self.noise(0.05)
        reward = np.exp(-(((self.outlet - self.target) / 2) ** 2)) - 0.002 * heater
        self.inlet = self.inlet + 0.01 * (15 - self.inlet) + self.noise(0.3)
        jumps = self.rng.random(self.n) < 0.01
        self.target = np.where(jumps, self.rng.uniform(35, 45, self.n), self.target)
        return {"reward": reward}

    def control(self, seen: Columns) -> Columns:
        error = seen["target"] - seen["outlet"]
        self.integral = (self.integral + 0.04 * error).clip(0, 100)
        return {"heater": (self.integral + 0.4 * error + self.dither(3)).clip(0, 100)}


class Tanks(Plant):
    """Two tanks in a row, whose pump gives no more beyond 70%. The reward is only logged."""

    observation, action = ("upper", "lower", "target"), ("pump", "drain")
    n_episodes, n_steps = 250, 100

    def start(self) -> None:
        self.upper, self.lower, self.target = self.rng.uniform(0.6, 1.4, (3, self.n))

    def read(self) -> Columns:
        return {"upper": self.upper, "lower": self.lower, "target": self.target}

    def step(self, action: Columns) -> Columns:
        pump, drain = action["pump"].clip(0, 1), action["drain"].clip(0, 1)
        down, out = 0.1 * np.sqrt(self.upper), (0.05 + 0.1 * drain) * np.sqrt(self.lower)
        self.upper = (self.upper + 0.2 * np.minimum(pump, 0.7) - down + self.noise(0.01)).clip(0)
        self.lower = (self.lower + down - out + self.noise(0.01)).clip(0)
        reward = 1 / (1 + ((self.lower - self.target) / 0.1) ** 2) - 0.3 * pump
        jumps = self.rng.random(self.n) < 0.03
        self.target = np.where(jumps, self.rng.uniform(0.6, 1.4, self.n), self.target)
        return {"reward": reward}

    def control(self, seen: Columns) -> Columns:
        error = seen["target"] - seen["lower"]
        pump, drain = 0.5 + 0.5 * error + self.dither(0.08), 0.5 - 0.2 * error + self.dither(0.08)
        return {"pump": pump.clip(0, 1), "drain": drain.clip(0, 1)}


class Stock(Plant):
    """Orders arrive after two days, and unmet demand is lost, so the noise is not additive."""

    observation, action = ("stock", "due_today", "due_tomorrow"), ("order",)
    n_episodes, n_steps, n_played = 800, 30, 2000

    def start(self) -> None:
        self.stock, self.today, self.tomorrow = self.rng.integers(10, 40, (3, self.n)).astype(float)

    def read(self) -> Columns:
        return {"stock": self.stock, "due_today": self.today, "due_tomorrow": self.tomorrow}

    def step(self, action: Columns) -> Columns:
        order, demand = action["order"].clip(0).round(), self.rng.gamma(5, 5, self.n).round()
        sold = np.minimum(self.stock + self.today, demand)
        self.stock, self.today, self.tomorrow = self.stock + self.today - sold, self.tomorrow, order
        return {"reward": 2 * sold - order - 0.25 * self.stock}

    def control(self, seen: Columns) -> Columns:
        return {"order": (115 - sum(seen.values()) + self.dither(6)).clip(0, 70).round()}


class Mill(Plant):
    """Speed pays at once, and wear costs slowly. Upkeep removes wear over some 500 steps."""

    observation, action, n_episodes, n_steps = ("wear", "price"), ("speed", "upkeep"), 1, 30_000

    def start(self) -> None:
        self.wear, self.price = np.full(self.n, 0.5), np.ones(self.n)

    def read(self) -> Columns:
        return {"wear": self.wear, "price": self.price}

    def step(self, action: Columns) -> Columns:
        speed, upkeep = action["speed"].clip(0, 1), action["upkeep"].clip(0, 1)
        reward = 2 * self.price * speed - speed**2 - 0.5 * upkeep - 0.8 * self.wear
        self.wear = self.wear + 0.002 * (speed - 2 * upkeep * self.wear) + self.noise(0.002)
        self.price = self.price + 0.05 * (1 - self.price) + self.noise(0.1)
        return {"reward": reward + self.noise(0.05)}

    def control(self, seen: Columns) -> Columns:
        speed, upkeep = 0.5 + self.dither(0.12), 0.5 + self.dither(0.12)
        return {"speed": speed.clip(0, 1), "upkeep": upkeep.clip(0, 1)}


class Chillers(Plant):
    """The action is a choice of how many chillers run. Power costs more by day."""

    observation, action, n_episodes, n_steps = ("store", "load", "tariff"), ("running",), 250, 96

    def start(self) -> None:
        self.store, self.load = self.rng.uniform(2, 6, self.n), self.rng.uniform(1, 2, self.n)

    def read(self) -> Columns:
        self.tariff = np.full(self.n, 1 + 0.8 * np.sin(2 * np.pi * self.t / 48))
        return {"store": self.store, "load": self.load, "tariff": self.tariff}

    def step(self, action: Columns) -> Columns:
        running = action["running"]
        self.store = self.store + 0.3 * (self.load - running) + 0.02 * (6 - self.store)
        self.store, self.load = self.store + self.noise(0.05), 0.95 * self.load + 0.075
        self.load = self.load + self.noise(0.1)
        return {"reward": -0.2 * self.tariff * running - 0.2 * (self.store - 4) ** 2}

    def control(self, seen: Columns) -> Columns:
        running = np.round(seen["store"] - 3.2).clip(0, 3)
        by_chance = self.hand.random(self.n) < 0.25
        return {"running": np.where(by_chance, self.hand.integers(4, size=self.n), running)}


class HeatedTank(Plant):
    """Heat pays, but must stay under 80. It has a set point, a switch and a hidden jacket."""

    observation, action, n_episodes, n_steps = ("tank", "price"), ("set_point", "booster"), 150, 144
    formula = "0.03 * (next.tank - 50) - price * (0.002 * set_point + 0.25 * (booster == 'on'))"

    def start(self) -> None:
        self.tank, self.price = self.rng.uniform(65, 75, self.n), self.rng.uniform(0.5, 1.5, self.n)
        self.jacket = self.tank + 5

    def read(self) -> Columns:
        return {"tank": self.tank, "price": self.price}

    def step(self, action: Columns) -> Columns:
        set_point, is_on = action["set_point"], action["booster"] == "on"
        self.jacket = self.jacket + 0.4 * (set_point + 14 * is_on - self.jacket)
        self.tank = self.tank + 0.12 * (self.jacket - self.tank) - 0.6 + self.noise(0.15)
        reward = 0.03 * (self.tank - 50) - self.price * (0.002 * set_point + 0.25 * is_on)
        self.price = (self.price + 0.03 * (1 - self.price) + self.noise(0.08)).clip(0.1)
        return {"reward": reward}

    def control(self, seen: Columns) -> Columns:
        if self.t % 12 == 0:
            self.habit = self.hand.uniform(-9, 9, self.n)
        set_point = 74 + self.habit + 0.5 * (71 - seen["tank"]) + self.dither(2)
        is_on = self.hand.random(self.n) < np.where(seen["tank"] < 69, 0.4, 0.1)
        return {"set_point": set_point, "booster": np.where(is_on, "on", "off")}


class Offers(Plant):
    """One offer to each customer. A larger one sells more, most of all to the hesitant."""

    observation, action, n_episodes, n_steps = ("hesitancy", "basket"), ("offer",), 20_000, 1
    n_played = 50_000
    costs = np.array([0.0, 2.0, 5.0, 10.0])

    def start(self) -> None:
        self.hesitancy, self.basket = self.rng.random(self.n), self.rng.uniform(20, 60, self.n)

    def read(self) -> Columns:
        return {"hesitancy": self.hesitancy, "basket": self.basket}

    def step(self, action: Columns) -> Columns:
        cost = self.costs[action["offer"].astype(int)]
        buys = self.rng.random(self.n) < 0.2 + 0.22 * np.sqrt(cost) * self.hesitancy**2
        return {"reward": buys * self.basket, "cost": cost, "terminal": np.ones(self.n, bool)}

    def control(self, seen: Columns) -> Columns:
        chances = np.array([0.45, 0.25, 0.17, 0.13])
        offer = self.hand.choice(4, self.n, p=chances)
        return {"offer": offer, "propensity": chances[offer]}


OWN: dict[str, type[Plant]] = {
    "room": Room,
    "steady_room": SteadyRoom,
    "pipe": Pipe,
    "tanks": Tanks,
    "stock": Stock,
    "mill": Mill,
    "chillers": Chillers,
}
