import dataclasses
import math

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

import tf_offrl as rl
from tests.support import (
    KEY,
    FixedNoise,
    StubCritics,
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
from tf_offrl.core.updates.variables import named_variables
from tf_offrl.core.user_policy import evaluated_labels

TASK = plain_task(1, 2)
# With a policy mean of 0, the errors are (0.1, -0.2) and (0.3, 0).
BATCH = make_batch([[-0.1, 0.2], [-0.3, 0.0]])


def build(settings_class, **chosen):
    agent = tiny(settings_class, **chosen).build(TASK, 0)
    set_all(agent.actor.mlp, 0)
    return agent


@pytest.mark.parametrize(
    ("settings", "chosen", "target"),
    [(rl.TD3BC, {}, 5.257), (rl.ReBRAC, {"beta_critic": 0.1}, 5.22829)],
)
def test_smoothed_backup(settings, chosen, target):
    agent = build(settings, **chosen)
    set_all(agent.target_actor, 0)
    agent.target_actor.mlp.last.bias.assign(np.arctanh([0.9, -0.2]))
    agent.target_critics = StubCritics(
        lambda action: [3 + k + tf.reduce_sum(action, -1) for k in (1, 2)]
    )
    batch = make_batch([[0.0, 0.0]], next_action=f32([[0.5, -0.5]]))
    close(agent.critic_loss(batch, FixedNoise([1, -3]))[1]["q_target_mean"], target)


@pytest.mark.parametrize(
    ("settings", "chosen", "expected", "slope"),
    [(rl.TD3BC, {}, 1.285, -0.0625), (rl.ReBRAC, {"beta_actor": 0.05}, 0.5035, -0.025)],
)
def test_actor_loss_with_scaled_q(settings, chosen, expected, slope):
    agent, q = build(settings, **chosen), tf.Variable([10.0, -30.0])
    agent.critics = StubCritics(lambda action: [q, q + 1])
    with tf.GradientTape() as tape:
        loss, _ = agent.actor_loss(BATCH, q_scale=f32(20))
    close(loss, expected)
    close(tf.convert_to_tensor(tape.gradient(loss, q)), [slope, slope])


@pytest.mark.learning
@pytest.mark.slow
@pytest.mark.parametrize(("size", "noise"), [(1, 0.2), (8, 0.05)])
def test_rebrac_shifts_by_as_much_of_the_noise_whatever_the_action(size, noise):
    actions = np.random.default_rng(0).normal(0, noise, (4000, size))
    bounds = gymnasium.spaces.Box(-1, 1, (size,))
    dataset = bandit(actions, 1 + actions.sum(axis=1), action_space=bounds)
    chosen = {"actor_layers": (16,), "critic_layers": (16,), "batch_size": 256}
    settings = rl.ReBRAC(train_steps=12_000, max_shift=1.5, cosine_decay=True, **chosen)
    action = set_up(settings, dataset).train().agent.actor(tf.zeros([1, 1])).numpy()
    assert action.sum() > 0 and np.linalg.norm(action) == pytest.approx(1.5 * noise, rel=0.2)


@pytest.mark.parametrize(("mean", "shift", "rises"), [(0.1, 1.0, False), (0.2, 2.0, True)])
def test_rebrac_raises_its_weight_only_beyond_the_greatest_shift(mean, shift, rises):
    agent = build(rl.ReBRAC, max_shift=1.5)
    set_all(agent.clone.mlp, 0)
    agent.actor.mlp.last.bias.assign(np.arctanh([mean, 0.0]))
    metrics = agent.update_beta(make_batch([[0.1, -0.1], [-0.1, 0.1]]))  # Noise of 0.1.
    close(metrics["shift"], shift)
    assert (metrics["beta_actor"] > 1.001 * agent.settings.beta_actor) == rises
    assert metrics["beta_actor"] >= agent.settings.beta_actor


def test_rebrac_cannot_raise_a_weight_of_zero():
    with pytest.raises(rl.InputError, match="must exceed 0"):
        rl.ReBRAC(max_shift=1.0, beta_actor=0.0)


@pytest.mark.parametrize(
    ("settings", "actor_steps"), [(rl.TD3BC, [0, 1, 1, 2]), (rl.ReBRAC, [1, 1, 2, 2])]
)
def test_the_actor_and_the_targets_move_on_alternate_updates(settings, actor_steps):
    setup = set_up(tiny(settings), toy_dataset(), jit_compile=False)
    taken, targets = [0], [setup.agent.target_critics.get_weights()[0]]
    for step in range(1, 5):
        setup.train(step)
        taken.append(int(setup.agent.actor_optimizer.keras_optimizer.iterations.numpy()))
        targets.append(setup.agent.target_critics.get_weights()[0])
    assert taken[1:] == actor_steps
    assert list(np.diff(targets, axis=0).any(axis=(1, 2))) == list(np.diff(taken) > 0)


def test_rebrac_normalises_after_the_relu():
    critic = tiny(rl.ReBRAC, critic_layers=(3,)).build(TASK, 0).critics.members[0]
    critic.hidden[0].bias.assign([-1, 1, 3])
    critic.last = lambda hidden: hidden
    close(critic(tf.zeros((1, 3))), [[-1.069045, -0.267261, 1.336306]])


def test_iql_losses():
    agent, q = build(rl.IQL), f32([2, -1])
    set_all(agent.value, 0)
    close(agent.value_loss(BATCH, q)[0], 1.55)
    close(agent.actor_loss(BATCH, q, KEY)[0], 93.190725)


def test_iql_cosine_schedule_spans_the_real_run():
    optimizer = tiny(rl.IQL).with_total_steps(400).build(TASK, 0).actor_optimizer.keras_optimizer
    optimizer.iterations.assign(100)
    assert float(optimizer.learning_rate) == pytest.approx(2.56066e-4)


def test_iql_leaves_rewards_alone_when_returns_do_not_vary():
    setup = set_up(tiny(rl.IQL), bandit(np.linspace(-1, 1, 5), np.ones(5)))
    assert setup.task.normalization.reward_scale == 1


def test_cql_critic():
    agent, q = build(rl.CQL, n_critics=1, n_action_samples=1), tf.Variable([1.0, 2.0, 3.0, 2.5])
    batch = make_batch([[0.0, 0.0]], bootstrap=1.0)
    actions, log_probs = agent.proposals(batch, KEY)
    close(log_probs[0, 0], -2 * math.log(2))
    agent.proposals = lambda *inputs: (actions, f32([[-2 * math.log(2), -1, 0.5]]))
    agent.critics = StubCritics(
        lambda action: q[None, None, :3] if action.shape.rank == 3 else q[None, 3:]
    )
    agent.target_critics = StubCritics(lambda action: [[1.0]])
    with tf.GradientTape() as tape:
        loss, metrics = agent.critic_loss(batch, KEY)
    close([metrics["cql_gap"], loss], [1.264477, 12.894775])
    close(tape.gradient(loss, q), [2.520361, 4.655771, 2.823868, -9])


def test_cql_policy():
    agent, noise, batch = build(rl.CQL), FixedNoise([0.5, -1]), make_batch([[0.0, 0.0]])
    agent.critics = StubCritics(lambda action: [[3.0], [4.0]])
    close(agent.actor(batch.observation).sample(noise), [[0.181893, -0.352135]])
    close(agent.actor_loss(batch, noise)[0], -3.296844)
    with tf.GradientTape() as tape:
        loss, _ = agent.temperature_loss(batch, noise)
    close(tape.gradient(loss, agent.log_temperature.number.value), 2.296844)


def test_awac_losses():
    agent = build(rl.AWAC, beta=2.0, max_weight=5.0)
    agent.critics = StubCritics(lambda both: [[[3.0, 2.5], [9.0, 0.0]], [[4.0, 4.0], [9.0, 1.0]]])
    log_probs = agent.actor(BATCH.observation).log_prob_of_action(BATCH.action)
    close(agent.actor_loss(BATCH, KEY)[0], -np.mean([math.e, 5] * log_probs.numpy()))
    agent.critics = agent.target_critics = StubCritics(lambda action: [[2.0, 2.0], [3.0, 3.0]])
    close(agent.critic_loss(BATCH, KEY)[0], 0.98**2 + 0.02**2)


# The others have rewards of their own, or refuse n_step.
_NOT_PLAIN = ("gciql", "hiql", "flow_best_of_n", "mopo")


@pytest.mark.parametrize(
    "name",
    [n for n, (s, _, _) in CASES.items() if hasattr(s, "clip_targets") and n not in _NOT_PLAIN],
)
def test_every_critic_has_the_guards_against_running_away(name):
    settings, dataset, _ = case(name)
    settings = dataclasses.replace(settings, critic_layer_norm=True, n_step=3, clip_targets=True)
    agent = set_up(settings, dataset).agent
    low, high = agent.value_range()
    close(
        [low, high],
        100 * np.array([*agent.task.reward_statistics.low, *agent.task.reward_statistics.high]),
    )
    close(
        agent.backup(make_batch([0, 0, 0], reward=0.0, bootstrap=1.0), f32([-1e9, 0.5, 1e9])),
        [low, 0.5, high],
    )
    assert agent.phases()[-1].request.n_step == 3
    assert any("critic" in key and "/norms/" in key for key in named_variables(agent))
    assert agent.warnings({"q_mean": high}) == [] and agent.warnings({"q_mean": 9 * high})


@pytest.mark.parametrize("name", ["td3_bc", "awac", "fql", "qrdqn"])
def test_clipping_does_not_hide_a_critic_that_has_run_away(name):
    settings, dataset, _ = case(name)
    settings = dataclasses.replace(settings, clip_targets=True, n_step=1)
    dataset = dataclasses.replace(dataset, terminated=np.zeros_like(dataset.terminated))
    setup = set_up(settings, dataset, jit_compile=False)
    agent = setup.agent
    assert not agent.has_run_away(setup.train(2).learner.take_metrics())
    for key, variable in named_variables(agent, optimizers=False).items():
        if key.startswith("target_critic") and key.endswith("last/bias"):
            variable.assign(np.full(variable.shape, 1e6, "f4"))
    # Such a critic ends up at the ceiling, which is within the range.
    metrics = setup.train(4).learner.take_metrics() | {"q_mean": agent.value_range()[1]}
    assert metrics["clipped_share"] == 1 and agent.has_run_away(metrics)
    assert "Only clip_targets holds them" in agent.warnings(metrics)[0]


def test_q_may_sit_at_the_ceiling_when_every_reward_is_the_best():
    dataset = bandit(np.linspace(-1, 1, 5), np.ones(5))
    agent = set_up(tiny(rl.TD3BC, clip_targets=True), dataset).agent
    assert not agent.has_run_away({"q_mean": 100.0, "clipped_share": 1.0})


def test_a_preset_can_choose_the_default_policy():
    setup = set_up(tiny(rl.BEAR, warmup_steps=0, default_policy="main"), toy_dataset())
    assert evaluated_labels(setup.agent) == ["main", "max_q", "sample"]


@pytest.mark.parametrize(("sum_cloning", "loss"), [(False, 0.25), (True, 0.75)])
def test_td3_bc_can_sum_its_cloning_error(sum_cloning, loss):
    agent = rl.TD3BC(sum_cloning=sum_cloning, alpha=0).build(plain_task(1, 3), 0)
    set_all(agent.actor, 0)
    close(agent.actor_loss(make_batch([[0.5] * 3]), f32(1))[0], loss)
