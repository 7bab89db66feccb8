import math

import numpy as np
import pytest
import tensorflow as tf

import tf_offrl as rl
from tests.support import (
    KEY,
    FixedNoise,
    StubCritics,
    close,
    f32,
    make_batch,
    plain_task,
    set_all,
    set_up,
    toy_dataset,
)
from tests.tiny_agents import tiny
from tf_offrl.core.updates.optimize import blend
from tf_offrl.ops.gaussians import SquashedGaussian


def gaussian(mean, std, n=1):
    return SquashedGaussian(tf.fill((n, 1), mean), tf.fill((n, 1), math.log(std)))


def dual(**chosen):
    return tiny(rl.BRACDual, warm_start_steps=0, **chosen).build(plain_task(), 0)


def primal(**chosen):
    return tiny(rl.BRACPrimal, warm_start_steps=0, behavior_steps=1, **chosen).build(
        plain_task(), 0
    )


@pytest.mark.parametrize(
    ("noise", "action", "log_prob"), [(0, 0, 1.581061), (1, 0.081901, 1.087792)]
)
def test_policy_with_zero_weights(noise, action, log_prob):
    actor = dual().actor
    set_all(actor, 0)
    policy = actor(tf.zeros((1, 1)))
    raw = policy.sample_raw(FixedNoise(noise))
    close(tf.exp(policy.log_std), 0.082085)
    close(tf.tanh(raw), action)
    close(policy.log_prob(raw), log_prob)


@pytest.mark.parametrize(
    ("chosen", "bootstrap", "target"),
    [
        ({"value_penalty": True}, 0.99, 2.782),
        ({"value_penalty": False}, 0.99, 2.98),
        ({"value_penalty": True}, 0.0, 1),
        ({"value_penalty": True, "alpha_entropy": 0.1}, 0.99, 2.881),
    ],
)
def test_backup(chosen, bootstrap, target, monkeypatch):
    agent = dual(alpha=0.5, **chosen)
    agent.target_critics = StubCritics(lambda action: [[2.0], [3.0]])
    agent.divergence = lambda *inputs: f32([0.4])
    monkeypatch.setattr(SquashedGaussian, "log_prob", lambda self, raw: f32([-1]))
    close(
        agent.critic_loss(make_batch([[0.0]], bootstrap=bootstrap), KEY)[1]["q_target_mean"], target
    )


def test_rows_with_no_next_action_stay_out_of_the_critic_loss():
    agent = dual(value_penalty=True)
    whole = make_batch(
        [[0.1], [0.9]], next_action=f32([[0.2], [0.7]]), next_action_weight=f32([2, 0])
    )
    alone = make_batch([[0.1]], next_action=f32([[0.2]]))
    close(agent.critic_loss(whole, FixedNoise())[0], agent.critic_loss(alone, FixedNoise())[0])


def test_the_wasserstein_discriminator_is_best_just_past_slope_one():
    agent, slope = dual(divergence_name="w"), tf.Variable(1.05)
    agent.actor = lambda observation: gaussian(math.atanh(0.5), 1.0)
    agent.discriminator = type(
        "Linear",
        (),
        {"__call__": lambda _, seen, action: slope * action, "kernel_norm": lambda _: 0},
    )()
    with tf.GradientTape() as tape:
        loss, _ = agent.discriminator_loss(make_batch([[0.0]]), FixedNoise())
    close(loss, -0.5125)
    close(tape.gradient(loss, slope), 0)  # Only if the penalty is itself differentiated.


def test_primal_kl():
    agent, n = primal(), 250_000
    agent.behavior = lambda observation: gaussian(0.0, 0.5, n)
    close(
        tf.reduce_mean(agent.divergence(None, gaussian(0.2, 0.3, n), None, None, KEY)),
        0.270826,
        0.002,
    )


def test_primal_kl_between_equal_policies_is_zero_where_tanh_saturates():
    agent = primal()
    agent.behavior = lambda observation: gaussian(5.0, 0.3, 9)
    close(agent.divergence(None, gaussian(5.0, 0.3, 9), None, None, KEY), 0)


@pytest.mark.parametrize(("use_sqrt", "expected"), [(False, 0.037318), (True, 0.193178)])
def test_primal_mmd(use_sqrt, expected):
    class Fixed:
        sample_raw = staticmethod(lambda key, n: tf.atanh(f32([[[0, 0], [0.5, 0]]])))
        sample = staticmethod(lambda key, n: f32([[[0, 0.5], [0.5, -1]]]))

    agent = primal(divergence_name="mmd", use_sqrt=use_sqrt)
    agent.behavior = lambda observation: Fixed
    close(agent.divergence(None, Fixed, None, None, KEY), expected)


@pytest.mark.parametrize(("settings", "name"), [(rl.BRACDual, "mmd"), (rl.BRACPrimal, "w")])
def test_divergences_that_do_not_exist_are_refused(settings, name):
    with pytest.raises(rl.InputError, match="divergence_name"):
        settings(divergence_name=name)


def test_a_random_behaviour_model_is_refused():
    with pytest.raises(rl.InputError, match="random behaviour model"):
        rl.BRACPrimal(behavior_steps=0)


@pytest.mark.parametrize(("target", "rises"), [(-100, True), (100, False)])
def test_trained_weights_move_towards_their_targets_and_stay_in_bounds(target, rises):
    agent = dual(
        c_iter=1,
        alpha=0.5,
        alpha_min=0.2,
        alpha_max=1.0,
        alpha_learning_rate=2.0,
        train_alpha=True,
        target_divergence=target,
        alpha_entropy=0.5,
        train_alpha_entropy=True,
        target_entropy=-target,
    )
    metrics = agent.update(make_batch([[0.0]] * 4), KEY, tf.constant(0))
    close([metrics["alpha"], metrics["alpha_entropy"]], [1.0, 2.5] if rises else [0.2, 0], 1e-3)


def test_cloning_frees_an_actor_that_is_stuck_at_the_wrong_bound():
    agent = dual(cloning_steps=150, train_steps=150, cloning_learning_rate=0.1)
    batch, observation = make_batch([[-0.6], [-0.4]]), tf.zeros((1, 1))
    set_all(agent.actor, 1)
    assert tf.tanh(agent.actor(observation).mean) > 0.99
    clone = tf.function(lambda: agent.phases()[0].update(batch, KEY, tf.constant(0)))
    for _ in range(150):
        clone()
    close(tf.tanh(agent.actor(batch.observation).mean), [[-0.5], [-0.5]], 0.15)
    assert [phase.length for phase in agent.phases()] == [150, 0, 0]


def test_the_cloning_weight_adds_the_logged_actions_likelihood():
    losses = []
    for weight in (0.0, 0.5):
        set_all((agent := dual(cloning_weight=weight)).actor, 0)
        losses.append(agent.actor_loss(make_batch([[0.0]]), KEY, True)[0])
    close(losses[1] - losses[0], -0.5 * 1.581061)


def test_the_warm_start_ignores_the_critics():
    agent, batch = dual(), make_batch([[0.0]])
    before = [agent.actor_loss(batch, KEY, use_q)[0] for use_q in (False, True)]
    set_all(agent.critics, 1)
    after = [agent.actor_loss(batch, KEY, use_q)[0] for use_q in (False, True)]
    assert before[0] == after[0] and before[1] != after[1]


def test_targets_start_as_copies_and_trail_the_critics():
    agent = dual()
    np.testing.assert_equal(agent.critics.get_weights(), agent.target_critics.get_weights())
    assert (
        agent.critics.members[0].get_weights()[0] != agent.critics.members[1].get_weights()[0]
    ).all()
    set_all(agent.critics, 1)
    set_all(agent.target_critics, 0)
    for _ in range(100):
        blend(agent.target_critics, agent.critics, agent.settings.update_rate)
    close(
        np.concatenate([weights.ravel() for weights in agent.target_critics.get_weights()]),
        0.394230,
    )


def test_the_discriminator_takes_c_iter_steps_an_update():
    setup = set_up(
        tiny(rl.BRACDual, warm_start_steps=0, c_iter=3), toy_dataset(), jit_compile=False
    ).train()
    assert setup.agent.discriminator_optimizer.keras_optimizer.iterations.numpy() == 18


def test_q_values_beyond_the_rewards_reach_name_the_setting_to_change():
    agent = set_up(tiny(rl.BRACDual, warm_start_steps=0), toy_dataset()).agent
    assert agent.warnings({"q_mean": 50.0}) == []
    assert "Raise BRACDual.alpha" in agent.warnings({"q_mean": 5000.0})[0]


def test_bc_stays_finite_on_actions_at_the_bounds():
    agent = tiny(rl.BC).build(plain_task(), 0)
    assert np.isfinite(agent.actor_loss(make_batch([[1.0], [-1.0]]), KEY)[0])


def test_sac_backs_up_the_entropy(monkeypatch):
    agent = tiny(rl.SAC).build(plain_task(), 0)
    agent.target_critics = StubCritics(lambda action: [[2.0], [3.0]])
    monkeypatch.setattr(SquashedGaussian, "log_prob", lambda self, raw: f32([-1]))
    close(agent.critic_loss(make_batch([[0.0]]), KEY)[1]["q_target_mean"], 1 + 0.99 * 3)


def test_the_actors_cosine_ends_with_the_actors_last_step():
    settings = tiny(rl.BRACPrimal, behavior_steps=4, warm_start_steps=1, cosine_decay=True)
    agent = set_up(settings, toy_dataset(), jit_compile=False).train().agent
    close(agent.actor_optimizer.learning_rate(), 0, 1e-10)
