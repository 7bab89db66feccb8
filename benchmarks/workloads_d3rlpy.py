"""d3rlpy's side of speed.py, through its public classes, at the sizes of our defaults."""

import functools
from typing import Any

import d3rlpy
import numpy as np
from d3rlpy import algos
from worker import Workload, serve


def layers(*widths: int, **options: Any) -> Any:
    return d3rlpy.models.VectorEncoderFactory(hidden_units=widths, **options)


def networks(actor: Any, critic: Any) -> dict[str, Any]:
    return {"actor_encoder_factory": actor, "critic_encoder_factory": critic}


TWO, THREE, VAE = layers(256, 256), layers(256, 256, 256), layers(750, 750)
CONFIGS = {
    "bc": algos.BCConfig(
        batch_size=256, policy_type="stochastic", encoder_factory=layers(200, 200)
    ),
    "bcq": algos.BCQConfig(
        batch_size=100,
        n_action_samples=10,
        imitator_encoder_factory=VAE,
        **networks(layers(400, 300), layers(400, 300)),
    ),
    "bear": algos.BEARConfig(
        batch_size=256,
        warmup_steps=0,
        temp_learning_rate=0.0,
        imitator_encoder_factory=VAE,
        **networks(TWO, TWO),
    ),
    "sac": algos.SACConfig(batch_size=256, **networks(layers(200, 200), layers(300, 300))),
    "td3_bc": algos.TD3PlusBCConfig(batch_size=256, **networks(TWO, TWO)),
    "iql": algos.IQLConfig(batch_size=256, value_encoder_factory=TWO, **networks(TWO, TWO)),
    "rebrac": algos.ReBRACConfig(
        batch_size=1024, **networks(THREE, layers(256, 256, 256, use_layer_norm=True))
    ),
    "cql": algos.CQLConfig(batch_size=256, alpha_learning_rate=0.0, **networks(THREE, THREE)),
    "qrdqn": algos.DiscreteCQLConfig(
        batch_size=64,
        encoder_factory=layers(128, 128, 64, 64),
        q_func_factory=d3rlpy.models.QRQFunctionFactory(n_quantiles=32),
    ),
}


def built(name: str, device: str = "cpu:0") -> tuple[Any, Any]:
    rng, n, discrete = np.random.default_rng(0), 100_100, name == "qrdqn"
    dataset = d3rlpy.dataset.MDPDataset(
        observations=rng.normal(size=(n, 8 if discrete else 17)).astype("f4"),
        actions=rng.integers(0, 4, n) if discrete else rng.uniform(-1, 1, (n, 6)).astype("f4"),
        rewards=rng.normal(size=n).astype("f4"),
        terminals=np.zeros(n),
        timeouts=np.arange(n) % 1001 == 1000,
    )
    algorithm = CONFIGS[name].create(device)
    algorithm.build_with_dataset(dataset)
    return algorithm, dataset


def updates(name: str, device: str = "cpu:0") -> Workload:
    algorithm, dataset = built(name, device)

    def work() -> int:
        for _ in range(2):  # A delayed actor moves on every second update.
            algorithm.update(dataset.sample_transition_batch(algorithm.batch_size))
        return 2

    return work


def predict() -> Workload:
    algorithm, observation = built("td3_bc")[0], np.zeros((1, 17), "f4")
    return lambda: len(algorithm.predict(observation))


if __name__ == "__main__":
    serve({"predict": predict, **{name: functools.partial(updates, name) for name in CONFIGS}})
