import dataclasses

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tf_offrl as rl
from tests.support import (
    KEY,
    bandit,
    close,
    f32,
    make_batch,
    plain_task,
    set_all,
    set_up,
    toy_dataset,
)
from tests.tiny_agents import CASES, case, tiny
from tf_offrl.core.batches import TransitionRequest
from tf_offrl.core.updates.variables import named_variables
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.envs.recipes import EnvRecipe
from tf_offrl.evaluation.numpy_policy import CompiledPolicy, LoadedPolicy
from tf_offrl.evaluation.rollouts import Evaluator
from tf_offrl.export.probes import probe_observations
from tf_offrl.ops import choices
from tf_offrl.sampling.store import Store
from tf_offrl.sampling.transitions import TransitionSampler
from tf_offrl.workflows.collect_data import collect

TASK = plain_task(1, 3, discrete=True)
DISCRETE = [name for name, (_, kind, _) in CASES.items() if kind.get("discrete")]


def without(*forbidden):
    return tf.constant([[choice not in forbidden for choice in range(3)]])


def fix(network, values):
    set_all(network, 0)
    (network.members[0] if hasattr(network, "members") else network.mlp).last.bias.assign(values)


@pytest.mark.parametrize(
    ("allowed", "losses"), [(None, [1.407606, 1.424273]), (without(0), [0.313262, 0.318262])]
)
def test_cloning_loss(allowed, losses):
    close(
        [choices.cloning_loss(f32([[2, 1, 0]]), tf.constant([1]), allowed, c) for c in (0, 0.01)],
        losses,
    )


@pytest.mark.parametrize(
    ("threshold", "allowed", "target"),
    [
        (0.3, None, 20.8),
        (0, None, 30.7),
        (0.3, without(1), 10.9),
        (0.3, without(0), 30.7),
        (1, None, 10.9),
    ],
)
def test_bcq_backup(threshold, allowed, target):
    agent = tiny(rl.DiscreteBCQ, threshold=threshold).build(TASK, 0)
    fix(agent.behavior, [2, 1, 0])
    fix(agent.critics, [1, 2, 5])
    fix(agent.target_critics, [10, 20, 30])
    loss, metrics = agent.critic_loss(make_batch([0], next_action_mask=allowed))
    close([metrics["q_target_mean"], loss], [target, target - 1.5])


def test_the_conservative_penalty_leaves_forbidden_actions_alone():
    q = tf.Variable([[1.0, 2.0, 5.0]])
    close(choices.surprise(q, tf.constant([0]), None), 4.065884)
    with tf.GradientTape() as tape:
        penalty = choices.surprise(q, tf.constant([0]), without(2))
    close(penalty, 1.313262)
    close(tape.gradient(penalty, q), [[-0.731059, 0.731059, 0]])


def test_a_mask_selects():
    assert choices.best(f32([[-3, -1, -2]]), without(1)) == 2


@pytest.mark.parametrize("settings", [rl.DiscreteBCQ, rl.DiscreteIQL, rl.SPIBB, rl.QRDQN, rl.FQF])
@pytest.mark.parametrize(("bootstrap", "following"), [(0.0, without(0, 1, 2)), (0.99, without(2))])
def test_forbidden_values_and_an_empty_last_mask_change_nothing(settings, bootstrap, following):
    batch = make_batch([0], bootstrap=bootstrap, action_mask=without(2), next_action_mask=following)

    def update(forbidden_value):
        agent = tiny(settings, **{"behavior_steps": 1} if settings is rl.SPIBB else {}).build(
            TASK, 0
        )
        for name, variable in named_variables(agent, optimizers=False).items():
            if name.endswith("last/bias") and variable.shape[0] % 3 == 0:
                variable[2::3].assign(tf.fill([variable.shape[0] // 3], forbidden_value))
        metrics = agent.update(batch, KEY, tf.constant(0))
        assert all(np.isfinite(v).all() for v in named_variables(agent).values())
        return {name: value.numpy() for name, value in metrics.items()}

    np.testing.assert_equal(update(1e30), plain := update(0.0))
    assert bootstrap or plain["q_target_mean"] == pytest.approx(1)


def test_iql_is_least_where_theory_says():
    agent = tiny(rl.DiscreteIQL).build(TASK, 0)
    actions = [0] * 5 + [1] * 3 + [2] * 2
    batch, q = make_batch(actions), tf.gather(f32([1, 2, 5]), actions)
    set_all(agent.value, 0)
    agent.value.last.bias.assign([2.710526])
    fix(agent.actor, np.log(np.array([0.5, 0.3, 0.2]) * [0.005907, 0.118650, 100]))
    close(tf.nn.softmax(agent.actor.mlp.last.bias), [0.000147, 0.001776, 0.998076])
    for loss, bias in (
        (agent.value_loss, agent.value.last.bias),
        (agent.actor_loss, agent.actor.mlp.last.bias),
    ):
        with tf.GradientTape() as tape:
            value, _ = loss(batch, q)
        close(tape.gradient(value, bias.value), 0)


@pytest.mark.parametrize(
    ("min_count", "expected", "target"),
    [(10, [0, 0.7, 0.2, 0.1], 3.376), (25, [0.4, 0.3, 0.2, 0.1], 2.98)],
)
def test_spibb_backup(min_count, expected, target):
    agent = tiny(rl.SPIBB, behavior_steps=1, min_count=min_count).build(
        plain_task(1, 4, discrete=True), 0
    )
    fix(agent.behavior, np.log([0.4, 0.3, 0.2, 0.1]))
    for critics in (agent.critics, agent.target_critics):
        fix(critics, [1, 2, 5, 0])
    agent.counts = lambda observation: f32([[20, 15, 3, 0]])
    close(agent.probabilities(tf.zeros((1, 1)), None), [expected])
    close(agent.critic_loss(make_batch([0]))[1]["q_target_mean"], target)


def test_spibb_counts_few_states_exactly_many_by_region_and_strange_ones_not_at_all():
    def counts(states, actions, asked):
        settings = tiny(rl.SPIBB, behavior_steps=1, n_cells=4, normalize_observations=False)
        setup = set_up(
            settings, rl.Dataset.from_arrays(states, actions, 0 * states, np.ones(len(states)))
        )
        setup.learner.prepare_phase()
        return setup.agent.counts(f32(asked)[:, None])

    close(
        counts(np.array([0.0, 0, 0, 1]), np.array([0, 1, 1, 0]), [0, 1, 0.1]),
        [[1, 2], [1, 0], [0, 0]],
    )
    states = np.append(np.linspace(0, 1, 100), np.linspace(50, 51, 70))
    close(counts(states, (states > 9).astype(int), [0.5, 50.5, 20]), [[100, 0], [0, 70], [0, 0]])


@pytest.mark.parametrize("name", DISCRETE)
def test_no_policy_picks_a_forbidden_action(name):
    setup = set_up(case(name)[0], toy_dataset(discrete=True, masks=True))
    parts = probe_observations(setup.task, 300)
    for label in setup.agent.policies():
        policy = UserPolicy(setup.agent, setup.task, label)
        action, _ = policy.step(parts, policy.policy.initial_state(300), KEY)
        assert parts[-1][np.arange(300), action - 5].all()


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (None, "needs an action_mask"),
        ([1, 0], r"shape \(3,\)"),
        ([0, 2, 0], "True or False"),
        ([0, 0, 0], "allows no action"),
    ],
)
def test_acting_needs_a_usable_mask(mask, message):
    setup = set_up(tiny(rl.BC), toy_dataset(discrete=True, masks=True))
    with pytest.raises(rl.InputError, match=message):
        LoadedPolicy(UserPolicy(setup.agent, setup.task))([0, 0, 0], mask)


class OneWayOut(gymnasium.Env):
    """Pays for the only action that it allows."""

    observation_space, action_space = spaces.Box(-9, 9, (3,)), spaces.Discrete(3, start=5)

    def reset(self, *, seed=None, options=None):
        self.n_steps = 0
        return np.zeros(3, "f4"), {"action_mask": np.arange(3) == 0}

    def step(self, action):
        reward, self.n_steps = action - 5 == self.n_steps, self.n_steps + 1
        return (
            np.zeros(3, "f4"),
            reward,
            self.n_steps == 3,
            False,
            {"action_mask": np.arange(3) == self.n_steps},
        )


def test_rollouts_take_masks_from_the_environment():
    setup = set_up(tiny(rl.BC), toy_dataset(discrete=True, masks=True))
    with Evaluator(
        setup.agent, setup.task, OneWayOut, n_episodes=2, seed=0, jit_compile=False
    ) as evaluator:
        assert evaluator.evaluate("main", 0)["returns"] == [3, 3]


def test_a_recording_keeps_the_masks_and_refuses_random_actions():
    gymnasium.register("OneWayOut-v0", OneWayOut)
    setup = set_up(tiny(rl.BC), toy_dataset(discrete=True, masks=True))
    start = CompiledPolicy(UserPolicy(setup.agent, setup.task)).start
    behavior = EnvRecipe.named("OneWayOut-v0"), start, setup.task
    log, _ = collect(behavior, "pure", 5, 0, noise=0, include=None)
    close(log.extras["action_mask"], np.eye(3)[[0, 1, 2, 0, 1]])
    close(log.extras["next_action_mask"], np.eye(3)[[1, 2, 2, 1, 2]])
    with pytest.raises(rl.InputError, match="action masks"):
        collect(behavior, "eps1", 5, 0, noise=0, include=None)


def test_a_request_gets_the_columns_that_it_names():
    dataset = dataclasses.replace(
        bandit(np.arange(3), np.zeros(3)), extras={"propensity": np.float32([0.1, 0.2, 0.7])}
    )
    store = Store.of(dataset, TASK)
    batch, _ = TransitionSampler(store, TransitionRequest(9, extras=("propensity",))).sample(KEY, 0)
    close(batch.extras["propensity"], np.take([0.1, 0.2, 0.7], batch.action))
