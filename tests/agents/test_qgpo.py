import dataclasses
import math

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tf_offrl as rl
from tests.support import (
    KEY,
    StubCritics,
    bandit,
    close,
    f32,
    make_batch,
    n_parameters,
    plain_task,
    set_all,
    set_up,
    toy_dataset,
    train_briefly,
)
from tests.tiny_agents import CASES
from tf_offrl.base import memory
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.evaluation.numpy_policy import CompiledPolicy
from tf_offrl.ops import vp_diffusion

SMALL = {
    "behavior_layers": (4, 4, 4),
    "context_size": 4,
    "critic_layers": (4,),
    "guidance_layers": (4,),
}
SUPPORT = tf.zeros((1, 3, 1))


def build(n_actions=1, **chosen):
    agent = rl.QGPO(**SMALL, **chosen).build(plain_task(1, n_actions), 0)
    agent.target_critics = StubCritics(lambda action: [[[0.0, 1.0, 2.0]]])
    return agent


@pytest.mark.parametrize(
    ("beta_q", "bootstrap", "target"), [(1, 0.99, 2.559458), (1, 0.0, 1), (0, 0.99, 1.99)]
)
def test_softmax_backup(beta_q, bootstrap, target):
    batch = make_batch([[0.0]], bootstrap=bootstrap, next_derived=SUPPORT)
    close(build(beta_q=beta_q).critic_loss(batch)[1]["q_target_mean"], target)


@pytest.mark.parametrize(("energies", "loss"), [([4, 4, 4], 1.098612), ([7, 10, 13], 0.207022)])
def test_guidance_loss(energies, loss):
    agent = build()
    agent.guidance = lambda *inputs: f32([energies])
    found, metrics = agent.guidance_loss(make_batch([[0.0]], derived=SUPPORT), KEY)
    close([found, metrics["label_entropy"]], [loss, 0.207022])


def test_a_silent_score_network_costs_one_a_coordinate():
    agent = build(3)
    set_all(agent.behavior.last, 0)
    close(agent.behavior_loss(make_batch(np.zeros((20_000, 3), "f4")), KEY)[0], 3, 0.02)


def test_the_ideal_score_network_reaches_the_least_loss():
    class Ideal:
        shifts = staticmethod(lambda observation, time: time[:, None, None])

        def __call__(self, noisy, time):
            signal, noise = vp_diffusion.schedule(time)
            return -noise * noisy / (0.09 * signal**2 + noise**2)

    agent, actions = build(), np.random.default_rng(0).normal(0, 0.3, (400_000, 1)).astype("f4")
    agent.behavior = Ideal()
    close(agent.behavior_loss(make_batch(actions), KEY)[0], 0.1146, 0.002)


def test_parameter_counts():
    agent = rl.QGPO(critic_layer_norm=False).build(plain_task(17, 6), 0)
    counts = [
        n_parameters(network)
        for network in (agent.behavior, agent.critics.members[0], agent.guidance)
    ]
    assert counts == [1_634_278, 137_985, 213_025]


def test_sharing_the_first_layer_changes_nothing():
    mlp, each, shared = build().guidance.mlp, KEY.normal([2, 3, 1]), KEY.normal([2, 33])
    close(
        mlp.call_shared(each, shared),
        mlp(tf.concat([each, tf.tile(shared[:, None], [1, 3, 1])], -1)),
    )


def test_a_sweep_of_scales_compiles_once():
    setup = set_up(CASES["qgpo"][0], toy_dataset())
    sample, traces = setup.agent.sample, []  # Its Python runs only while it is being traced.
    setup.agent.sample = lambda *inputs: traces.append(inputs) or sample(*inputs)
    policy = CompiledPolicy(UserPolicy(setup.agent, setup.task), jit_compile=False)
    actions = [
        policy.step([np.ones((9, 3), "f4")], [], (0, 0), {"scale": scale})[0] for scale in (0, 1e4)
    ]
    assert len(traces) == 1 and (actions[0] != actions[1]).any()


def test_support_that_cannot_fit_is_refused_before_training(monkeypatch):
    dataset = toy_dataset()
    monkeypatch.setattr(memory, "available_bytes", lambda: 100)
    monkeypatch.setattr(memory, "_NEGLIGIBLE", 0)
    with pytest.raises(rl.InputError, match="support actions.*Lower QGPO.n_support"):
        set_up(CASES["qgpo"][0], dataset)


def test_return_range_is_refused_when_returns_do_not_vary():
    with pytest.raises(rl.InputError, match="QGPO.reward_tune='return_range' would divide by zero"):
        set_up(rl.QGPO(reward_tune="return_range"), bandit(np.linspace(-1, 1, 5), np.ones(5)))


@pytest.mark.learning
@pytest.mark.slow
def test_a_trained_agent_tilts_a_two_mode_bandit_as_theory_says():
    rng = np.random.default_rng(0)
    actions = rng.normal(np.tile([-0.5, 0.5], 2000), 0.1)
    settings = rl.QGPO(
        train_steps=5000,
        behavior_steps=2500,
        q_steps=1000,
        reward_tune="none",
        beta=1.5,
        behavior_layers=(32, 16, 16),
        context_size=32,
        critic_layers=(32,),
        guidance_layers=(32, 32),
        behavior_batch_size=512,
        behavior_learning_rate=3e-3,
        cosine_decay=True,
        critic_learning_rate=3e-3,
        guidance_learning_rate=3e-3,
        update_rate=0.1,
    )
    agent = (
        set_up(settings, bandit(actions, actions, action_space=spaces.Box(-1, 1, (1,))))
        .train()
        .agent
    )
    right = [
        np.mean(agent.sample(tf.zeros((1, 1)), KEY, 10_000, f32(scale)) > 0) for scale in (0, 1)
    ]
    assert abs(right[0] - 0.5) < 0.05
    assert abs(right[1] - 1 / (1 + math.exp(-1.5))) < 0.05


class GaussianBehavior:
    """The exact score of actions drawn from N(0, 0.2^2)."""

    shifts = staticmethod(lambda observation, times: [times[..., None, None]])

    def __call__(self, noisy, shifts):
        signal, noise = vp_diffusion.schedule(shifts[0])
        return -noise * noisy / (0.04 * signal**2 + noise**2)


@pytest.mark.parametrize("policy", ["guided", "critic_gradient"])
@pytest.mark.parametrize(("max_shift", "mean"), [(None, 0.04 * 3 * 2), (0.5, 0.5 * 0.2)])
def test_a_linear_critic_shifts_a_gaussian_behaviour_exactly(policy, max_shift, mean):
    agent = build(
        guidance_form="residual",
        solver_evaluations=30,
        time_power=2,
        sampling_noise=0,
        max_shift=max_shift,
    )
    agent.behavior = GaussianBehavior()
    agent.target_critics = StubCritics(lambda action: 2 * action[None, ..., 0])
    close(agent.policies()[policy].act(tf.zeros((1, 1)), {}, KEY, scale=f32(1))[0], mean, 0.006)


class LinearTiltEnergy:
    """The exact energy of that behaviour under beta Q = 6 a."""

    encoder = staticmethod(lambda observation: observation)

    def on_features(self, noisy, features, times):
        signal, noise = vp_diffusion.schedule(times[:, None])
        return 6 * noisy[..., 0] * 0.04 * signal / (0.04 * signal**2 + noise**2)


@pytest.mark.parametrize(("most", "mean"), [(None, 0.04 * 6), (2.0, 0.04 * 6), (0.5, 0.5 * 0.2)])
def test_an_energy_shifts_a_gaussian_behaviour_by_at_most_its_limit(most, mean):
    agent = build(solver_evaluations=30, time_power=2, sampling_noise=0, max_energy_shift=most)
    agent.behavior, agent.guidance = GaussianBehavior(), LinearTiltEnergy()
    close(agent.policies()["guided"].act(tf.zeros((1, 1)), {}, KEY, scale=f32(1))[0], mean, 0.006)


def test_a_label_changes_the_number_of_solver_evaluations():
    def act(label, **chosen):
        agent = build(**chosen)
        agent.behavior = GaussianBehavior()
        return UserPolicy(agent, agent.task, label).step([tf.zeros((4, 1))], {}, KEY)[0].numpy()

    changed = act("guided(solver_evaluations=2)")
    assert (changed == act(None, solver_evaluations=2)).all()
    assert (changed != act(None, solver_evaluations=3)).all()


def test_a_relative_beta_ignores_the_scale_of_q():
    def entropy(unit):
        agent = build(relative_beta=True)
        agent.target_critics = StubCritics(lambda action: [[[0.0, unit, 2 * unit]]])
        agent.q_spread.number.assign(unit)
        return agent.guidance_loss(make_batch([[0.0]], derived=SUPPORT), KEY)[1]["label_entropy"]

    close([entropy(0.01), entropy(100.0)], 0.207022)


def test_a_borrowed_diffusion_model_is_not_trained_again():
    lender = train_briefly("lender", CASES["qgpo"][0])
    settings = dataclasses.replace(lender.settings, behavior_run="lender", train_steps=2)
    borrower = train_briefly("borrower", settings)
    weights = [run.load_agent()[0].behavior.get_weights() for run in (lender, borrower)]
    np.testing.assert_equal(*weights)
    assert {row["phase"] for row in borrower.metrics} == {"critic_and_guidance"}
