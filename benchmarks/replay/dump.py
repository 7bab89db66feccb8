"""Writes an experiment's compiled updates, policies, data and starting weights to one file.

Usage: python benchmarks/replay/dump.py JOB.npz --gin_file=FILE --dataset=NAME --seeds=10,11,12
"""

import argparse
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from job import Job, Module

from tf_offrl.config import gin_reader, stored_config
from tf_offrl.config.experiment import Experiment
from tf_offrl.core import units
from tf_offrl.core.agent import Phase
from tf_offrl.core.building import make_agent
from tf_offrl.core.random import Key
from tf_offrl.core.updates.variables import named_variables
from tf_offrl.core.user_policy import UserPolicy, evaluated_labels
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.statistics import describe_task
from tf_offrl.envs.recipes import EnvRecipe
from tf_offrl.runs.sources import prepare_data
from tf_offrl.sampling import derived
from tf_offrl.sampling.store import Store
from tf_offrl.training.learner import Learner
from tf_offrl.workflows.train import run_setup

_STEP = tf.TensorSpec([], tf.int32)


class Dumper:
    """Traces the real learner once. The seed is a variable, so that every seed shares the trace."""

    def __init__(self, experiment: Experiment, dataset: Dataset, recipe: EnvRecipe | None) -> None:
        self.experiment, self.task = experiment, describe_task(dataset, experiment.agent)
        self.info = dataclasses.asdict(run_setup.describe(experiment, self.task, dataset, recipe))
        self.agent = make_agent(experiment.agent, self.task, experiment.seed)
        self.store = Store.of(dataset, self.task)
        self.state = {f"agent/{name}": v for name, v in named_variables(self.agent).items()}
        self.variables = self.state | {"seed": tf.Variable(experiment.seed, dtype=tf.int64)}

    def job(self, seeds: Sequence[int], labels: Sequence[str] = ()) -> Job:
        learner = self.learner()
        phases = [self._phase(learner, phase) for phase in learner._phases]
        policies = {label: self._policy(label) for label in labels or evaluated_labels(self.agent)}
        starts = [self._start(seed) for seed in seeds]
        stacked = {name: np.stack([start[name] for start in starts]) for name in starts[0]}
        shared = {name: v.numpy() for name, v in self.variables.items() if name not in stacked}
        config = stored_config.to_json(self.experiment)
        return Job(config, self.info, phases, policies, stacked, shared)

    def learner(self) -> Learner:
        columns = {getattr(phase.request, "derived", None) for phase in self.agent.phases()}
        n_rows = self.store.observation_capacity
        return Learner(
            self.agent,
            self.store,
            tf.distribute.get_strategy(),
            seed=self.experiment.seed,
            derived={c.name: np.zeros((n_rows, *c.shape), "f4") for c in columns if c},
        )

    def module(self, function: Callable[..., Any], *specs: Any) -> Module:
        """The function's StableHLO takes its arguments, and then the variables that it reads."""
        compiled = tf.function(function, jit_compile=True, autograph=False, input_signature=specs)
        concrete = compiled.get_concrete_function()
        names = {id(variable.handle): name for name, variable in self.variables.items()}
        for variable in concrete.variables:
            if id(variable.handle) not in names:
                names[id(variable.handle)] = f"table/{len(self.variables)}"
                self.variables[names[id(variable.handle)]] = variable
        arguments = tf.nest.map_structure(lambda spec: tf.zeros(spec.shape, spec.dtype), specs)
        text = compiled.experimental_get_compiler_ir(*arguments)(stage="stablehlo")
        text = text.replace("mhlo.copy", "stablehlo.convert")  # Both do nothing; JAX reads one.
        return {"text": text, "reads": [names[id(handle)] for handle in concrete.captured_inputs]}

    def _phase(self, learner: Learner, phase: Phase) -> dict[str, Any]:
        stored: dict[str, Any] = {"name": phase.name, "length": phase.length}
        column = getattr(phase.request, "derived", None)
        if column and column.name not in self.variables:
            self.variables[column.name] = learner._derived[column.name]
            stored["derived"] = self._derived(column)
        compiled = learner.current()
        learner.step += phase.length
        stored["updates"] = [
            self._update(step) | {"metrics": shapes}
            for step, shapes in zip(compiled.steps, compiled._shapes, strict=True)
        ]
        return stored

    def _update(self, update: Any) -> Module:
        used = {id(handle) for handle in update.captured_inputs}
        writes = [name for name, variable in self.state.items() if id(variable.handle) in used]

        def updated(step: tf.Tensor) -> list[tf.Tensor]:
            metrics = update(step, self.variables["seed"].read_value())
            return [metrics, *(self.state[name].read_value() for name in writes)]

        return self.module(updated, _STEP) | {"writes": writes}

    def _derived(self, column: Any) -> Module:
        def chunk(start: tf.Tensor) -> tf.Tensor:
            stored = self.store.observation(start + tf.range(derived._CHUNK_ROWS))
            key = Key.at(self.variables["seed"], start, column.name)
            return column.compute(units.observation_to_agent(self.task, stored), key)

        return self.module(chunk, _STEP) | {"name": column.name, "rows": derived._CHUNK_ROWS}

    def _policy(self, label: str) -> Module:
        policy = UserPolicy(self.agent, self.task, label)
        if policy.stateful:
            raise SystemExit(f"The policy {label} keeps a state, which a replay cannot carry.")

        def act(seed: tf.Tensor, numbers: tf.Tensor, *parts: tf.Tensor) -> tf.Tensor:
            parameters = dict(zip(policy.parameters, tf.unstack(numbers), strict=True))
            return policy.step(parts, {}, Key.at(seed[0], seed[1]), parameters)[0]

        n = self.experiment.n_eval_episodes
        specs = [tf.TensorSpec([2], tf.int64), tf.TensorSpec([len(policy.parameters)])]
        specs += [tf.TensorSpec([n, *part.shape]) for part in self.task.inputs]
        return self.module(act, *specs) | {"parameters": list(policy.parameters.values())}

    def _start(self, seed: int) -> dict[str, np.ndarray]:
        variables = named_variables(make_agent(self.experiment.agent, self.task, seed))
        return {"seed": np.array(seed), **{f"agent/{n}": v.numpy() for n, v in variables.items()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    parser.add_argument("--gin_file", action="append", required=True)
    parser.add_argument("--gin_bindings", action="append", default=[])
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--seeds", default="10,11,12")
    parser.add_argument("--policy", action="append", default=[], help="In place of the default.")
    options = parser.parse_args()
    seeds = [int(seed) for seed in options.seeds.split(",")]
    experiment = gin_reader.parse(options.gin_file, options.gin_bindings)
    experiment = dataclasses.replace(experiment, dataset=options.dataset, seed=seeds[0])
    Dumper(experiment, *prepare_data(experiment)).job(seeds, options.policy).save(options.job)


if __name__ == "__main__":
    main()
