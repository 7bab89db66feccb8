"""Plants that others wrote, each under a plausible controller with a little noise.

They need the `testbed` extra: lettuce-greenhouse-gym (Gürkan Soykan, Apache-2.0), anesthesim (Hass
Dhia, MIT), gym-electric-motor (Paderborn University, MIT) and popgym (Steven Morad, MIT).
"""

from typing import Any

import numpy as np

from benchmarks.testbed.plants import Columns, Plant


class Outside(Plant):
    """A copy of a Gymnasium environment for each episode."""

    def make(self) -> Any:
        raise NotImplementedError

    def readings(self, observation: Any) -> np.ndarray:
        return observation

    def command(self, env: Any, action: np.ndarray) -> np.ndarray:
        return action

    def paid(self, reward: float, info: dict[str, Any]) -> float:
        return reward

    def start(self) -> None:
        self.envs, self.ended = [self.make() for _ in range(self.n)], np.zeros(self.n, bool)
        seeds = self.rng.integers(2**31, size=self.n).tolist()
        firsts = (env.reset(seed=seed)[0] for env, seed in zip(self.envs, seeds, strict=True))
        self.rows = np.array([*map(self.readings, firsts)], float)

    def read(self) -> Columns:
        return dict(zip(self.observation, self.rows.T.copy(), strict=True))

    def step(self, action: Columns) -> Columns:
        actions, rewards = np.transpose([action[name] for name in self.action]), np.zeros(self.n)
        for index in np.flatnonzero(~self.ended):
            env = self.envs[index]
            seen, reward, self.ended[index], _, info = env.step(
                self.command(env, actions[index].astype(float))
            )
            self.rows[index], rewards[index] = self.readings(seen), self.paid(reward, info)
        return {"reward": rewards, "terminal": self.ended.copy()}


class Greenhouse(Outside):
    """Seasons of 40 days that begin on different days, under the package's grower's rules."""

    observation = ("crop", "co2", "temperature", "humidity", "season")
    observation += ("sun", "outside_co2", "outside_temperature", "outside_vapour")  # type: ignore[assignment]
    action, n_episodes, n_steps, n_played = ("dosing", "vents", "heating"), 20, 1920, 4

    def make(self) -> Any:
        import lettuce_greenhouse_gym as lettuce
        from lettuce_greenhouse_gym import weather

        config = lettuce.EnvConfig(
            action_mode=lettuce.ActionMode.ABSOLUTE,
            include_previous_control=False,
            terminal_at_harvest=False,
        )
        days = weather.RandomWeatherSampler(weather.BENCHMARK_SCENARIO.source, range(25, 56))
        return lettuce.LettuceGreenhouseEnv(config, weather_sampler=days)

    def command(self, env: Any, action: np.ndarray) -> np.ndarray:
        return env.encode_control(action).clip(-1, 1)

    def control(self, seen: Columns) -> Columns:
        from lettuce_greenhouse_gym.baselines import GrowerHeuristic

        wanted, grower = [], GrowerHeuristic()
        for env, row in zip(self.envs, self.rows, strict=True):
            grower.reset(env)
            wanted.append(grower.control(row, env))
        noisy = wanted + 0.08 * grower.hi * self.hand.normal(size=(self.n, 3))
        return dict(zip(self.action, noisy.clip(grower.lo, grower.hi).T, strict=True))


class ProfitOnlyGreenhouse(Greenhouse):
    """Its comfort bands are left to limits, and are not in the reward."""

    def paid(self, reward: float, info: dict[str, Any]) -> float:
        return info["revenue"] - abs(info["energy_cost"]) - abs(info["co2_cost"])


class Propofol(Outside):
    """The package's proportional rule, on varied patients with a noisy monitor."""

    observation = ("plasma", "effect_site", "bis", "bis_error", "last_rate", "elapsed")
    action, n_episodes, n_steps, n_played = ("rate",), 150, 200, 100

    def make(self) -> Any:
        from anesthesim.envs.propofol_control import PropofolControlEnv

        return PropofolControlEnv()

    def control(self, seen: Columns) -> Columns:
        return {"rate": (100 + 5 * seen["bis_error"] + self.dither(20)).clip(0, 200)}


class TwoDrugs(Outside):
    """Propofol and remifentanil together, under the package's rule."""

    observation = ("plasma_p", "effect_p", "plasma_r", "effect_r", "bis", "bis_error")
    observation += ("last_p", "last_r")  # type: ignore[assignment]
    action, n_episodes, n_steps, n_played = ("propofol", "remifentanil"), 150, 200, 100

    def make(self) -> Any:
        from anesthesim.envs.combined_anesthesia import CombinedAnesthesiaEnv

        return CombinedAnesthesiaEnv(max_steps=self.n_steps)

    def control(self, seen: Columns) -> Columns:
        from anesthesim.agents.heuristic import _combined_tci_action

        first, second = np.transpose([*map(_combined_tci_action, self.rows)])
        first, second = first + self.dither(20), second + self.dither(0.04)
        return {"propofol": first.clip(0, 200), "remifentanil": second.clip(0, 0.5)}


class Motor(Outside):
    """A DC motor's current follows a reference under a slow PI controller. Too much trips it."""

    observation = ("torque", "current", "last_voltage", "reference")
    action, n_episodes, n_steps, n_played = ("voltage",), 100, 200, 30

    def make(self) -> Any:
        import gym_electric_motor

        return gym_electric_motor.make("Cont-CC-PermExDc-v0", visualization=())

    def readings(self, observation: Any) -> np.ndarray:
        state, reference = observation
        return np.append(state[1:4], reference)

    def control(self, seen: Columns) -> Columns:
        error = seen["reference"] - seen["current"]
        self.integral: Any = (self.integral if self.t else 0.275) + 0.004 * error
        return {"voltage": (self.integral + 0.08 * error + self.dither(0.02)).clip(-1, 1)}


class BlindPendulum(Outside):
    """Its speed is hidden. A rough rule pumps energy in, and catches it near the top."""

    observation, action, n_episodes, n_steps, n_played = ("x", "y"), ("torque",), 150, 200, 100

    def make(self) -> Any:
        from popgym.envs.position_only_pendulum import PositionOnlyPendulum

        return PositionOnlyPendulum()

    def control(self, seen: Columns) -> Columns:
        angle = np.arctan2(seen["y"], seen["x"])
        speed = np.angle(np.exp(1j * (angle - self.angle))) / 0.05 if self.t else 0 * angle
        self.angle: np.ndarray = angle
        energy = speed**2 / 30 + seen["x"] - 1
        torque = np.where(seen["x"] > 0.9, -6 * angle - 1.2 * speed, -0.2 * energy * speed)
        return {"torque": (torque + self.dither(0.5)).clip(-2, 2)}


OUTSIDE: dict[str, type[Plant]] = {
    "greenhouse": Greenhouse,
    "propofol": Propofol,
    "two_drugs": TwoDrugs,
    "motor": Motor,
    "blind_pendulum": BlindPendulum,
}
