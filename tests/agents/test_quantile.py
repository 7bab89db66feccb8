import dataclasses
import math

import numpy as np
import pytest
import tensorflow as tf

import tf_offrl as rl
from tests.support import KEY, bandit, close, f32, make_batch, plain_task, set_all, set_up
from tests.tiny_agents import tiny
from tf_offrl.agents.quantile.heads import Atoms
from tf_offrl.core.agent import PRIORITIES
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.evaluation.numpy_policy import LoadedPolicy

TASK = plain_task(1, 3, discrete=True)
BATCH = make_batch([0, 2])
LEARNING = {
    "encoder_layers": (32,),
    "cql_alpha": 0,
    "kappa": 0.01,
    "batch_size": 256,
    "critic_learning_rate": 3e-4,
}


def test_a_zero_proposal_gives_even_fractions():
    agent = tiny(rl.FQF).build(TASK, 0)
    set_all(agent.head, 0)
    metrics = agent.loss(BATCH, KEY)[1]
    close(metrics["fractions"], (np.arange(32) + 0.5) / 32)
    close(metrics["fraction_entropy"], 3.465736)


@pytest.mark.parametrize(
    ("loss", "reaches"),
    [("quantile_loss", "critic"), ("cql_loss", "critic"), ("fraction_loss", "head")],
)
def test_no_gradient_leaks_between_the_proposal_and_the_rest(loss, reaches):
    agent = tiny(rl.FQF).build(TASK, 0)
    variables = {
        name: [v.value for v in getattr(agent, name).variables]
        for name in ("critic", "head", "target_critic")
    }
    with tf.GradientTape() as tape:
        value = agent.loss(BATCH, KEY)[1][loss]
    found = tape.gradient(value, variables, unconnected_gradients="zero")
    assert [name for name, group in found.items() if tf.linalg.global_norm(group) > 0] == [reaches]


def test_q_weighs_quantiles_by_their_masses():
    agent = tiny(rl.FQF, n_quantiles=4).build(TASK, 0)
    masses = f32([[0.4, 0.3, 0.2, 0.1]])
    exponential = f32([0.223144, 0.798508, 1.609438, 2.995732])
    values = tf.stack([exponential, tf.fill([4], 1.2), tf.zeros(4)], axis=1)[None]
    agent._distribution = lambda observation: (Atoms(f32([[0.2, 0.55, 0.8, 0.95]]), masses), values)
    close(agent.explain(None, {}, KEY)["q"], [[0.950271, 1.2, 0]])
    assert agent.policies()["greedy"].act(None, {}, KEY)[0] == 1  # A plain mean, 1.41, would say 0.


@pytest.mark.parametrize(
    ("weighting", "expected"), [("mass", [0.75, 0.25]), ("uniform", [0.5, 0.5])]
)
def test_the_backup_reuses_the_current_fractions(weighting, expected):
    head = tiny(rl.FQF, n_quantiles=2, target_weighting=weighting).build(TASK, 0).head
    head.proposal.bias.assign([math.log(3), 0])
    atoms, target_atoms = head.learning(tf.zeros((1, 8)), KEY)
    close([atoms.fractions[0], target_atoms.fractions[0]], [[0.375, 0.875]] * 2)
    close(target_atoms.masses[0], expected)


@pytest.mark.parametrize(("double_q", "following"), [(True, 10), (False, 30)])
def test_double_q_chooses_with_the_online_network(double_q, following):
    agent = tiny(rl.QRDQN, n_quantiles=2, double_q=double_q).build(TASK, 0)
    for network, values in ((agent.critic, [3, 2, 1]), (agent.target_critic, [10, 20, 30])):
        set_all(network, 0)
        network.head.last.bias.assign(values * 2)
    close(agent.loss(BATCH, KEY)[1]["q_target_mean"], 1 + 0.99 * following)


def test_the_penalty_is_on_offline_and_off_online():
    settings = tiny(rl.QRDQN, cql_alpha=3)
    offline, metrics = settings.build(TASK, 0).loss(BATCH, KEY)
    online, _ = settings.build(dataclasses.replace(TASK, online=True), 0).loss(BATCH, KEY)
    close(
        [offline, online],
        [metrics["quantile_loss"] + 3 * metrics["cql_loss"], metrics["quantile_loss"]],
    )


def test_replay_weights_scale_the_loss_but_not_the_priorities():
    agent = tiny(rl.QRDQN, cql_alpha=0).build(TASK, 0)
    loss, metrics = agent.loss(dataclasses.replace(BATCH, replay_weight=f32([1, 0])), KEY)
    close(loss, (metrics[PRIORITIES][0] - 1e-5) / 2)
    close(tf.reduce_mean(metrics[PRIORITIES]) - 1e-5, metrics["quantile_loss"])


def test_epsilon_schedules():
    close(rl.FQF().epsilon(10_000), 0.412698)
    linear = rl.FQF(epsilon_schedule="linear", epsilon_start=1, epsilon_end=0.2)
    close([linear.epsilon(step) for step in (0, 5000, 10_000, 99_999)], [1, 0.6, 0.2, 0.2])


def test_exploration_follows_the_environment_step():
    explore = tiny(rl.QRDQN).build(TASK, 0).policies()["explore"]
    actions, _ = explore.act(tf.zeros((20_000, 1)), {}, KEY, env_step=f32(10_000))
    close(np.bincount(actions).max() / 20_000, 1 - 0.412698 * 2 / 3, 0.007)


@pytest.mark.learning
def test_fqf_fits_a_skewed_return_better_than_fixed_fractions():
    grid = (np.arange(20_000) + 0.5) / 20_000
    returns = -np.log(1 - grid)  # The unit exponential.
    dataset, errors = bandit(np.arange(20_000) % 2, returns), {}
    shared = {**LEARNING, "train_steps": 5000, "n_quantiles": 8}
    for settings in (
        rl.QRDQN(**shared),
        rl.FQF(**shared, n_cosines=16, proposal_learning_rate=3e-4, ent_coef=0),
    ):
        setup = set_up(settings, dataset).train()
        found = LoadedPolicy(UserPolicy(setup.agent, setup.task)).explain([0.0])
        staircase = found["quantiles"][0][np.searchsorted(np.cumsum(found["masses"])[:-1], grid)]
        errors[type(settings).__name__] = np.abs(staircase - returns).mean()
    assert abs(found["q"][0] - 1) < 0.05
    assert found["masses"].max() > 3 * found["masses"].min()
    assert errors["FQF"] < errors["QRDQN"]


@pytest.mark.learning
def test_cvar_takes_the_safe_action_and_greedy_the_risky_one():
    actions = np.arange(1000) % 2
    rewards = np.where(actions == 0, 1.0, np.where(np.arange(1000) % 10 < 3, -5.0, 4.0))
    settings = rl.FQF(**LEARNING | {"critic_learning_rate": 3e-3}, train_steps=800, n_quantiles=16)
    setup = set_up(settings, bandit(actions, rewards)).train()
    chosen = [
        LoadedPolicy(UserPolicy(setup.agent, setup.task, label))([0.0])
        for label in ("cvar(level=0.25)", "greedy", "cvar(1)")
    ]
    assert chosen == [0, 1, 1]


@pytest.mark.slow
def test_stacked_images_reveal_which_way_a_dot_moves():
    rng, n = np.random.default_rng(0), 2000

    def moving_dots():
        direction, (row, column) = rng.integers(0, 2, n), rng.integers(2, 8, (2, n))
        frames = np.zeros((n, 2, 12, 12), np.uint8)
        frames[np.arange(n), 0, row, column] = frames[
            np.arange(n), 1, row, column + 4 * direction - 2
        ] = 255
        return frames, direction

    frames, direction = moving_dots()
    actions = rng.integers(0, 2, (n, 2))
    last = np.tile([False, True], n)
    rewards = last * (actions == direction[:, None]).ravel()
    dataset = rl.Dataset.from_arrays(frames.reshape(-1, 12, 12), actions.ravel(), rewards, last)
    settings = rl.FQF(
        train_steps=1500, frame_stack=2, n_quantiles=8, critic_learning_rate=1e-3, cql_alpha=0.1
    )
    policy = rl.train(settings, dataset, "run").policy()
    frames, direction = moving_dots()
    policy(frames[:, 0])
    assert (policy(frames[:, 1]) == direction).mean() > 0.95
