"""Each headline agent, in its paper's form, learns to steer from a log of random actions.

A step's reward ignores its action, so an agent must look ahead. A clone would gain nothing.
"""

import numpy as np
import pytest

import tf_offrl as rl
from tests.support import set_up
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.evaluation.numpy_policy import LoadedPolicy

pytestmark = pytest.mark.learning

N_STEPS = 8


def small(settings_class, **chosen):
    names = settings_class().values()
    sizes = {name: (32, 32) for name in names if name.endswith("_layers")}
    rates = {name: 3e-3 for name in names if name.endswith("_learning_rate")}
    shared = {"train_steps": 1000, "batch_size": 64, "discount": 0.8, "update_rate": 0.05}
    return settings_class(**sizes | rates | shared | chosen)


AGENTS = {
    "brac_dual": small(rl.BRACDual, warm_start_steps=100, alpha=0.1, c_iter=1),
    "brac_primal": small(rl.BRACPrimal, behavior_steps=200, warm_start_steps=100, alpha=0.05),
    "bear": small(
        rl.BEAR, warmup_steps=100, n_target_samples=2, temp_learning_rate=0, default_policy="main"
    ),
    "qgpo": small(
        rl.QGPO,
        train_steps=2000,
        behavior_steps=1000,
        q_steps=500,
        behavior_batch_size=128,
        behavior_layers=(16, 16, 16),
        context_size=16,
        n_support=6,
        solver_evaluations=8,
        beta=10.0,
        guidance_scale=2.0,
    ),
    "diffuser": small(
        rl.Diffuser,
        value_steps=1000,
        batch_size=32,
        horizon=4,
        n_diffusion_steps=8,
        width=8,
        width_multipliers=(1,),
        value_width=16,
        kernel_size=3,
        n_groups=1,
        update_freq=1,
        average_start_steps=100,
        plan_batch_size=4,
        guidance_scale=2.0,
    ),
    "fqf": small(rl.FQF, n_quantiles=8, update_freq=1, cql_alpha=0.1, proposal_learning_rate=1e-5),
}


def play(choose, starts):
    """Positions [steps + 1, episodes] and actions. Each step costs the distance from 0."""
    positions, actions = [starts], []
    for _ in range(N_STEPS):
        actions.append(choose(positions[-1]))
        positions.append(positions[-1] + 0.3 * actions[-1])
    return np.array(positions), np.array(actions)


@pytest.mark.parametrize("name", AGENTS)
def test_it_learns_to_steer_from_random_actions(name):
    rng, is_discrete = np.random.default_rng(0), name == "fqf"

    def random(x):
        return rng.integers(-1, 2, len(x)) if is_discrete else rng.uniform(-1, 1, len(x))

    positions, actions = play(random, rng.uniform(-1.5, 1.5, 500))
    before, after = positions[:-1].T.reshape(-1, 1), positions[1:].T.reshape(-1, 1)
    ends = np.arange(len(before)) % N_STEPS == N_STEPS - 1
    dataset = rl.Dataset.from_arrays(
        before, actions.T.ravel(), -np.abs(before[:, 0]), timeouts=ends, next_observations=after
    )
    setup = set_up(AGENTS[name], dataset).train()
    policy = LoadedPolicy(UserPolicy(setup.agent, setup.task))

    def cost(choose):
        return np.abs(play(choose, np.linspace(-1.2, 1.2, 100))[0][1:]).mean()

    logged, best = cost(random), cost(lambda x: np.clip(-x / 0.3, -1, 1))
    learned = cost(lambda x: np.ravel(policy(np.float32(x[:, None]))))
    assert (logged - learned) / (logged - best) > 0.6
