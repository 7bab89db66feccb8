"""Trains all of a job's seeds at once through JAX, and writes a folder for each.

Usage: python benchmarks/replay/train.py JOB.npz FOLDER
"""

import argparse
import copy
import json
import math
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from job import Job, Module
from stablehlo import as_function

from tf_offrl.core.task import Task
from tf_offrl.envs.recipes import EnvRecipe
from tf_offrl.envs.stepping import episode_seed, play

Variables = dict[str, Any]


def updater(phase: Mapping[str, Any], n_updates: int) -> Callable[..., Any]:
    """From (variables, first step) to the changed variables and each update's summed metrics."""
    cycle = [(update, as_function(update["text"])) for update in phase["updates"]]

    def run(variables: Variables, start: Any) -> Any:
        def turn(index: Any, carried: Any) -> Any:
            state, sums = dict(carried[0]), []
            for offset, (update, function) in enumerate(cycle):
                step = (start + index * len(cycle) + offset).astype("i4")
                metrics, *new = function(step, *map((variables | state).get, update["reads"]))
                state |= dict(zip(update["writes"], new, strict=False))
                sums.append(carried[1][offset] + metrics)
            return state, sums

        state = {name: variables[name] for update, _ in cycle for name in update["writes"]}
        sizes = [1 + sum(map(math.prod, update["metrics"].values())) for update, _ in cycle]
        zeros = [jnp.zeros(size, "f4") for size in sizes]
        return jax.lax.fori_loop(0, n_updates // len(cycle), turn, (state, zeros))

    return run


def deriver(column: Module, n_rows: int) -> Callable[..., Any]:
    function = as_function(column["text"])

    def run(variables: Variables, _: Any) -> Any:
        starts, reads = jnp.arange(0, n_rows, column["rows"], "i4"), column["reads"]
        chunks = jax.lax.map(lambda start: function(start, *map(variables.get, reads))[0], starts)
        return chunks.reshape(-1, *chunks.shape[2:])[:n_rows]

    return run


def over_seeds(function: Callable[..., Any]) -> Any:
    """Takes (stacked, shared, step)."""
    return jax.jit(
        jax.vmap(lambda own, shared, step: function(shared | own, step), (0, None, None)),
        keep_unused=True,
    )


def mean_metrics(phase: Mapping[str, Any], sums: Collection[np.ndarray]) -> dict[str, float]:
    means: dict[str, float] = {}
    for update, (count, *values) in zip(phase["updates"], sums, strict=True):
        means |= dict(zip(update["metrics"], (np.array(values) / count).tolist(), strict=True))
    return means


def episode_returns(
    act: Callable[..., Any], policy: Module, variables: Variables, envs: list[Any], task: Task
) -> list[float]:
    """Plays the very episodes that the run's own evaluation would, with the same noise."""
    seeds = [episode_seed(int(variables["seed"]), "evaluation", i) for i in range(len(envs))]
    numbers = [np.array(policy["parameters"], "f4")] * bool(policy["parameters"])  # XLA drops [].
    weights = jax.device_put([variables[name] for name in policy["reads"]])

    def choose(parts: list[np.ndarray], step: int) -> np.ndarray:
        return np.asarray(act(np.array([seeds[0], step]), *numbers, *parts, *weights)[0])

    return [sum(episode.rewards) for episode in play(envs, seeds, task.observations, choose)]


def evaluation_row(step: int, label: str, returns: list[float], references: Any) -> dict[str, Any]:
    mean, (low, high) = float(np.mean(returns)), references or (0, 0)
    return {
        "step": step,
        "policy": label,
        "return_mean": mean,
        "return_std": float(np.std(returns)),
        "returns": returns,
        "normalized_score": 100 * (mean - low) / (high - low) if references else None,
    }


def train(job: Job) -> tuple[Variables, list[list[dict[str, Any]]]]:
    """The last variables, and each seed's evaluations."""
    experiment, task = job.config["Experiment"], msgspec.convert(job.info["task"], Task)
    envs = [EnvRecipe(job.info["env_spec"]).make() for _ in range(experiment["n_eval_episodes"])]
    acts = {label: jax.jit(as_function(policy["text"])) for label, policy in job.policies.items()}
    stacked, shared = jax.device_put((job.stacked, job.shared))
    rows: list[list[dict[str, Any]]] = [[] for _ in job.stacked["seed"]]
    lengths, step = [phase["length"] for phase in job.phases], 0
    n_a_call = math.gcd(experiment["eval_freq"], *lengths)
    for phase in job.phases:
        if n_a_call % len(phase["updates"]):
            raise SystemExit("eval_freq and each phase must hold whole cycles of updates.")
        if column := phase.get("derived"):
            derive = over_seeds(deriver(column, len(shared[column["name"]])))
            stacked[column["name"]] = derive(stacked, shared, 0)
        update = over_seeds(updater(phase, n_a_call))
        for _ in range(phase["length"] // n_a_call):
            stacked |= update(stacked, shared, step)[0]
            step += n_a_call
            if step % experiment["eval_freq"] and step < sum(lengths):
                continue
            for index, kept in enumerate(rows):
                variables = shared | {name: value[index] for name, value in stacked.items()}
                for label, act in acts.items():
                    returns = episode_returns(act, job.policies[label], variables, envs, task)
                    kept.append(evaluation_row(step, label, returns, job.info["reference_scores"]))
                    print(
                        f"step {step:,}  seed {variables['seed']}  {label} {np.mean(returns):.1f}"
                    )
    return stacked, rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    parser.add_argument("folder", type=Path, help="It must not exist yet.")
    options = parser.parse_args()
    job = Job.load(options.job)
    options.folder.mkdir(parents=True)
    stacked, rows = train(job)
    for index, seed in enumerate(job.stacked["seed"].tolist()):
        folder, config = options.folder / f"seed{seed}", copy.deepcopy(job.config)
        config["Experiment"]["seed"] = seed
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(config, indent=1))
        (folder / "run.json").write_text(
            json.dumps(job.info | {"devices": [str(jax.devices()[0])]})
        )
        (folder / "eval.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[index]))
        weights = {name: v[index] for name, v in stacked.items() if name.startswith("agent/")}
        np.savez(folder / "variables.npz", **weights)


if __name__ == "__main__":
    main()
