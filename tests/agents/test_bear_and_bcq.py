import math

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
)
from tests.tiny_agents import tiny
from tf_offrl.ops.gaussians import SquashedGaussian

# Two candidates, which the two critics value at (1, 5) and (2, 3).
TWO_CANDIDATES = StubCritics(lambda action: [[[1.0, 2.0]], [[5.0, 3.0]]])


def bear(**chosen):
    settings = tiny(rl.BEAR, warmup_steps=0, **{"alpha_threshold": 0.05} | chosen)
    return settings.build(plain_task(), 0)


def hold_mean_at(agent, mean):
    set_all(agent.actor, 0)
    agent.actor.mlp.last.bias.assign([mean, 0])
    set_all(agent.vae.decoder, 0)
    set_all(agent.critics, 0)


@pytest.mark.parametrize("use_q", [False, True])
def test_the_constraint_reaches_the_policy_during_and_after_the_warm_up(use_q):
    agent = bear(
        n_mmd_action_samples=1,
        optimizer="sgd",
        actor_learning_rate=1.0,
        vae_learning_rate=0,
        critic_learning_rate=0,
    )
    hold_mean_at(agent, 1.0)
    metrics = agent.update(make_batch([[0.0]]), FixedNoise(), tf.constant(0), use_q)
    close(metrics["mmd"], 0.222219)
    close(1 - agent.actor.mlp.last.bias[0], 0.109724)


@pytest.mark.parametrize(("mean", "alpha"), [(1.0, 1.001001), (0.0, 0.999000)])
def test_alpha_rises_only_while_the_mmd_is_above_the_threshold(mean, alpha):
    agent = bear(n_mmd_action_samples=1, vae_learning_rate=0)
    hold_mean_at(agent, mean)
    close(agent.update(make_batch([[0.0]]), FixedNoise(), tf.constant(0), False)["alpha"], alpha)


@pytest.mark.parametrize(("mean", "bound"), [(1.0, 22026.47), (0.0, 0.006738)])
def test_alpha_stays_within_its_bounds(mean, bound):
    agent = bear(alpha_learning_rate=100.0, vae_learning_rate=0)
    hold_mean_at(agent, mean)
    close(agent.update(make_batch([[0.0]]), FixedNoise(), tf.constant(0))["alpha"], bound)


@pytest.mark.parametrize(("mean", "alpha"), [(1.1, 1.001001), (0.9, 0.999000)])
def test_by_default_the_policy_may_be_as_far_from_the_vae_as_the_log_is(mean, alpha):
    agent = bear(alpha_threshold=None, vae_learning_rate=0)
    hold_mean_at(agent, mean)
    metrics = agent.update(make_batch([[math.tanh(1)]]), FixedNoise(), tf.constant(0), False)
    close([metrics["mmd_threshold"], metrics["alpha"]], [0.222219, alpha])


@pytest.mark.parametrize(
    ("alpha", "mmd", "warns"), [(2e3, 0.09, True), (2e3, 0.04, False), (20, 0.09, False)]
)
def test_a_threshold_that_is_out_of_reach_is_reported(alpha, mmd, warns):
    found = bear().warnings({"alpha": alpha, "mmd": mmd, "mmd_threshold": 0.05})
    assert ["Set BEAR.alpha_threshold above" in text for text in found] == [True] * warns


@pytest.mark.parametrize(
    ("temperature", "bootstrap", "target"),
    [(1e-20, 0.99, 3.2275), (1e-20, 0.0, 1), (0.1, 0.99, 3.3265)],
)
def test_bear_backup_chooses_before_adding_entropy(temperature, bootstrap, target, monkeypatch):
    agent = bear(n_target_samples=2, initial_temperature=temperature)
    agent.target_critics = TWO_CANDIDATES
    # The raw samples stand for their own log-densities.
    monkeypatch.setattr(SquashedGaussian, "sample_raw", lambda self, key, n: f32([[[-5], [-1]]]))
    monkeypatch.setattr(SquashedGaussian, "log_prob", lambda self, raw: raw[..., 0])
    close(
        agent.critic_loss(make_batch([[0.0]], bootstrap=bootstrap), KEY)[1]["q_target_mean"], target
    )


def test_vae_loss():
    vae = bear().vae
    vae.encoder = lambda inputs: f32([[1, 0, 0, math.log(2)]])
    vae.decoder = lambda inputs: tf.zeros((1, 2))
    loss, metrics = vae.loss(tf.zeros((1, 1)), f32([[-0.5, 0.5]]), KEY, 0.5)
    close([metrics["kl_loss"], loss], [0.653426, 0.576713])


def test_the_decoder_is_fitted_after_tanh_and_compared_before_it():
    vae = bear().vae
    set_all(vae.decoder, 0)
    vae.decoder.last.bias.assign([math.atanh(0.9)])
    close(vae.loss(tf.zeros((1, 1)), f32([[0.9]]), KEY, 0.5)[1]["reconstruction_loss"], 0)
    close(vae.propose(tf.zeros((1, 1)), 3, KEY), 1.472219)


def test_acting_ranks_by_the_first_critic(monkeypatch):
    agent = bear()
    agent.critics.members = [lambda x: -((x[..., 1:] - 0.3) ** 2), lambda x: x[..., 1:] - 10]
    monkeypatch.setattr(
        SquashedGaussian, "sample", lambda self, key, n: f32([[[-0.5], [0.2], [0.9]]])
    )
    close(agent.policies()["max_q"].act(tf.zeros((1, 1)), {}, KEY)[0], 0.2)


def test_an_unknown_kernel_is_refused():
    with pytest.raises(rl.InputError, match="Did you mean 'gaussian'"):
        rl.BEAR(mmd_kernel="gauss")


def test_bcq_backup():
    agent = tiny(rl.BCQ, n_action_samples=2).build(plain_task(), 0)
    agent.target_critics = TWO_CANDIDATES
    close(agent.critic_loss(make_batch([[0.0]]), KEY)[1]["q_target_mean"], 3.2275)


def test_both_of_bcqs_targets_follow_their_networks():
    settings = tiny(rl.BCQ, train_steps=100, actor_learning_rate=0, critic_learning_rate=0)
    setup = set_up(settings, bandit(np.linspace(-1, 1, 9), np.zeros(9)), jit_compile=False)
    for name in ("actor", "critics"):
        set_all(getattr(setup.agent, name), 1)
        set_all(getattr(setup.agent, f"target_{name}"), 0)
    setup.train()
    for weights in (
        *setup.agent.target_actor.get_weights(),
        *setup.agent.target_critics.get_weights(),
    ):
        close(weights, 0.394230)


@pytest.mark.parametrize(("use_sqrt", "mmd"), [(True, 0.222219), (False, 0.049380)])
def test_the_value_penalty_takes_the_constraint_from_the_backup(use_sqrt, mmd):
    class Noise(FixedNoise):
        def fold(self, index):
            return self

    agent = bear(n_mmd_action_samples=1, value_penalty=True, use_sqrt=use_sqrt, initial_alpha=2)
    hold_mean_at(agent, 1.0)
    set_all(agent.target_critics, 0)
    target = agent.critic_loss(make_batch([[0.0]]), Noise())[1]["q_target_mean"]
    close(target, 1 - 0.99 * 2 * (mmd - 0.05))
