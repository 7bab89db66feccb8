"""Our side of speed.py. Updates include sampling, and actions the NumPy wrapper."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import functools
import math
import re
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from worker import Workload, serve

import tf_offrl
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.building import make_agent
from tf_offrl.core.devices import compiled
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.data.columns import Request
from tf_offrl.data.formats.arrays import of_roles
from tf_offrl.data.reading import settle
from tf_offrl.data.statistics import describe_task
from tf_offrl.evaluation.numpy_policy import LoadedPolicy
from tf_offrl.export import onnx, tflite
from tf_offrl.export.guards import Guarded
from tf_offrl.sampling.store import Store
from tf_offrl.training.learner import Learner

# Each agent's defaults, less any phase before the one to time, and the updates in one call.
UPDATES = {
    "bc": (tf_offrl.BC(), 500),
    "bcq": (tf_offrl.BCQ(), 10),
    "bear": (tf_offrl.BEAR(warmup_steps=0), 10),
    "sac": (tf_offrl.SAC(), 50),
    "td3_bc": (tf_offrl.TD3BC(), 100),
    "iql": (tf_offrl.IQL(), 50),
    "rebrac": (tf_offrl.ReBRAC(), 10),
    "rebrac_bfloat16": (tf_offrl.ReBRAC(dtype_policy="mixed_bfloat16"), 10),
    "cql": (tf_offrl.CQL(), 3),
    "qrdqn": (tf_offrl.QRDQN(), 500),
    "fqf": (tf_offrl.FQF(), 100),
    "fqf_prioritized": (tf_offrl.FQF(prioritized_replay=True), 100),
    "qgpo_behavior": (tf_offrl.QGPO(), 2),
    "qgpo_guidance": (tf_offrl.QGPO(behavior_steps=0), 4),
    "diffuser": (tf_offrl.Diffuser(), 3),
    "brac_dual": (tf_offrl.BRACDual(warm_start_steps=0), 20),
    "brac_primal": (tf_offrl.BRACPrimal(behavior_steps=1, warm_start_steps=0), 20),
}


def random_dataset(
    settings: AgentSettings, n: int = 0, streaming: bool = False
) -> tf_offrl.Dataset:
    rng, discrete = np.random.default_rng(0), not settings.takes_continuous_actions
    # QGPO would take minutes to draw support actions for many rows.
    n = n or {"FQF": 1_001_000, "QGPO": 1100}.get(type(settings).__name__, 100_100)
    actions = rng.integers(0, 4, n) if discrete else rng.uniform(-1, 1, (n, 6))
    observations, ends = rng.random((n, 8 if discrete else 17), "f4"), np.arange(n) % 1001 == 1000
    arrays = {"observation": observations, "action": actions, "reward": rng.normal(size=n)}
    table = of_roles("Random rows", arrays | {"timeout": ends})
    return settle.read(table.title, [lambda: [table]], Request(streaming=streaming))


class Updates:
    def __init__(
        self, settings: AgentSettings, n_a_call: int, jit_compile: bool = True, **data: Any
    ) -> None:
        dataset = random_dataset(settings, **data)
        task, strategy = describe_task(dataset, settings), tf.distribute.get_strategy()
        agent, store = (
            make_agent(settings, task, 0),
            Store.of(dataset, task, streamed=dataset.on_disk),
        )
        self._learner = Learner(agent, store, strategy, seed=0, jit_compile=jit_compile)
        self._n_a_call = n_a_call
        if self._learner.phase_end == 1:  # BRAC primal refuses to skip its cloning altogether.
            self._learner.advance(1)

    def __call__(self) -> int:
        self._learner.advance(self._learner.step + self._n_a_call)
        return self._n_a_call

    def flops(self) -> float:
        """Of the matrix products in one update, once XLA has dropped the unused and repeated."""
        phase = self._learner.current()
        inputs = [
            tf.constant(0),
            phase._seed,
            *(tf.zeros(s.shape, s.dtype) for s in phase._feed.chunk_specs),
        ]
        return statistics.mean(
            product_flops(compiled(step).experimental_get_compiler_ir(*inputs)("optimized_hlo"))
            for step in phase.steps
        )


def product_flops(hlo: str) -> int:
    shapes: dict[str, list[int]] = {}
    total = 0
    for name, sizes, rest in re.findall(r"(%[\w.-]+) = f32\[([\d,]*)\]\S* (.*)", hlo):
        shapes[name] = [int(size) for size in sizes.split(",") if size]
        if product := re.match(r"dot\((%[\w.-]+),.*lhs_contracting_dims=\{(\d+)\}", rest):
            total += 2 * math.prod(shapes[name]) * shapes[product[1]][int(product[2])]
    return total


def actor(settings: AgentSettings) -> UserPolicy:
    task = describe_task(random_dataset(settings), settings)
    return UserPolicy(make_agent(settings, task, 0), task)


def actions(settings: AgentSettings) -> Workload:
    policy, observation = LoadedPolicy(actor(settings)), np.zeros(17, "f4")
    return lambda: len(policy(observation)[None])


def onnx_actions() -> Workload:
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        onnx.save(Guarded(actor(tf_offrl.TD3BC())), Path(folder, "policy.onnx"))
        session = onnxruntime.InferenceSession(Path(folder, "policy.onnx"))
    inputs = {"observation": np.zeros((1, 17), "f4")}
    return lambda: len(session.run(None, inputs)[0])


def tflite_actions() -> Workload:
    with tempfile.TemporaryDirectory() as folder:
        tflite.save(Guarded(actor(tf_offrl.TD3BC())), Path(folder, "policy.tflite"))
        runner = tflite.open_interpreter(Path(folder, "policy.tflite")).get_signature_runner()
    observation = np.zeros((1, 17), "f4")
    return lambda: len(runner(observation=observation)["action"])


if __name__ == "__main__":
    serve(
        {
            **{name: functools.partial(Updates, *given) for name, given in UPDATES.items()},
            **{
                f"{name}_without_xla": functools.partial(Updates, UPDATES[name][0], 1, False)
                for name in ("brac_dual", "brac_primal")
            },
            "bc_1m_rows": lambda: Updates(*UPDATES["bc"], n=10**6),
            "bc_10m_rows": lambda: Updates(*UPDATES["bc"], n=10**7),
            "bc_10m_rows_streamed": lambda: Updates(*UPDATES["bc"], n=10**7, streaming=True),
            "qgpo_action": lambda: actions(tf_offrl.QGPO()),
            "diffuser_action": lambda: actions(tf_offrl.Diffuser()),
            "diffuser_action_5_steps": lambda: actions(tf_offrl.Diffuser(n_sampling_steps=5)),
            "load_policy_action": lambda: actions(tf_offrl.TD3BC()),
            "onnx_action": onnx_actions,
            "tflite_action": tflite_actions,
        }
    )
