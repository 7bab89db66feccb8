"""Our losses and gradients against those that `python -m benchmarks.parity` stored from peers."""

import dataclasses
import json

import numpy as np
import pytest
import tensorflow as tf

import tf_offrl as rl
from benchmarks.parity import fixed
from tests.support import KEY, f32, plain_task
from tf_offrl.agents.diffuser.plans import Planner
from tf_offrl.core.batches import Transitions, Windows
from tf_offrl.core.task import Statistics
from tf_offrl.core.updates.variables import named_variables

TOLERANCE = 1e-4
ROUNDING = 1e-6  # All that a gradient holds if it is 0 in theory.
TASK = plain_task(fixed.N_OBSERVATIONS, fixed.N_ACTIONS)
BATCH = Transitions(
    f32(fixed.OBSERVATION),
    f32(fixed.ACTION),
    f32(fixed.REWARD),
    f32(fixed.DISCOUNT * (1 - fixed.TERMINAL)),
    f32(fixed.NEXT_OBSERVATION),
    derived=f32(fixed.SUPPORT),
    next_derived=f32(fixed.NEXT_SUPPORT),
)


class Draws:
    """A key that gives these arrays in turn."""

    def __init__(self, *arrays):
        self._left = list(arrays)

    def split(self, n):
        return [self] * n

    def fold(self, index, n_turns=None):
        return self

    def normal(self, shape):
        return tf.reshape(f32(self._left.pop(0)), shape)

    def uniform(self, shape, low=0.0, high=1.0):
        return low + (high - low) * self.normal(shape)

    def integers(self, shape, limit):
        return tf.cast(self.normal(shape), tf.int32)


class Comparison:
    """Our agent with the fixed weights, and the peer's stored results."""

    def __init__(self, name, settings, task=TASK):
        self.peer = json.loads((fixed.STORED / f"{name}.json").read_text())
        self.agent = settings.build(task, 0)
        self._variables = named_variables(self.agent, optimizers=False)
        for key, variable in self._variables.items():
            if not key.startswith("log_"):  # The settings give the scalars.
                variable.assign(fixed.weights(key, tuple(variable.shape)))

    def peer_gradients(self, loss):
        prefix = f"{loss}:"
        return {k.removeprefix(prefix): v for k, v in self.peer.items() if k.startswith(prefix)}

    def check_gradients(self, loss, network, expected):
        """Returns the loss's value and metrics."""
        trained = {id(variable.value) for variable in network.trainable_variables}
        variables = {k: v for k, v in self._variables.items() if id(v) in trained}
        assert variables.keys() == expected.keys()
        with tf.GradientTape() as tape:
            value, metrics = loss()
        for name, gradient in tape.gradient(value, variables).items():
            # The projections are linear in the gradient, and the norm sets their scale.
            (norm, *found), (_, *projections) = fixed.summary(name, gradient), expected[name]
            allowed = TOLERANCE * norm + ROUNDING
            np.testing.assert_allclose(found, projections, 0, allowed, err_msg=name)
        return value, metrics

    def check(self, name, loss, network):
        value, _ = self.check_gradients(loss, network, self.peer_gradients(name))
        self.check_value(name, value)

    def check_value(self, name, value):
        np.testing.assert_allclose(value, self.peer[name], 0, TOLERANCE * np.abs(value).max())


def test_bear_agrees_with_d3rlpy():
    settings = rl.BEAR(
        **dict.fromkeys(("actor_layers", "critic_layers", "vae_layers"), (8, 8)),
        critic_layer_norm=False,
        alpha_threshold=0.05,
        initial_alpha=3.0,
        initial_temperature=0.2,
        n_target_samples=fixed.N_SAMPLES,
        n_mmd_action_samples=fixed.N_SAMPLES,
    )
    both = Comparison("bear", settings)
    agent, mmd_noise = both.agent, (fixed.SAMPLE_NOISE, fixed.PROPOSAL_NOISE)
    latent, target = Draws(fixed.LATENT_NOISE), Draws(fixed.TARGET_NOISE)
    both.check(
        "vae", lambda: agent.vae.loss(BATCH.observation, BATCH.action, latent, 0.5), agent.vae
    )
    both.check("critic", lambda: agent.critic_loss(BATCH, target), agent.critics)
    both.check(
        "warmup_actor", lambda: agent.actor_loss(BATCH, Draws(*mmd_noise), False), agent.actor
    )
    both.check_value("temperature", agent.temperature_loss(BATCH, Draws(fixed.ACTION_NOISE))[0])

    # After its warm-up, d3rlpy's step on alpha cancels the MMD's gradient. Ours is the sum.
    of_q, of_mmd = both.peer_gradients("actor"), both.peer_gradients("warmup_actor")
    summed = {name: np.add(of_q[name], of_mmd[name]) for name in of_q}
    noise = Draws(*mmd_noise, fixed.ACTION_NOISE)
    loss, _ = both.check_gradients(
        lambda: agent.actor_loss(BATCH, noise, True), agent.actor, summed
    )
    both.check_value("actor", loss)


def test_qgpo_agrees_with_di_engine(monkeypatch):
    # DI-engine's guidance network has one hidden layer fewer than the authors'.
    settings = rl.QGPO(critic_layer_norm=False, guidance_layers=(256, 256, 256))
    both = Comparison("qgpo", settings)
    agent, noise = both.agent, Draws(fixed.TIME, fixed.ACTION_NOISE, fixed.TIME, fixed.SAMPLE_NOISE)
    both.check("behavior", lambda: agent.behavior_loss(BATCH, noise), agent.behavior)
    both.check("critic", lambda: agent.critic_loss(BATCH), agent.critics)
    both.check("guidance", lambda: agent.guidance_loss(BATCH, noise), agent.guidance)
    # Untrained networks sample far outside the bounds, where clipping would hide any error.
    monkeypatch.setattr(tf, "clip_by_value", lambda values, low, high: values)
    for scale in (0, 3):
        actions = agent.sample(BATCH.observation, Draws(fixed.ACTION_NOISE), 1, f32(scale))
        both.check_value(f"actions_at_scale_{scale}", actions[:, 0])


def test_diffuser_agrees_with_di_engine():
    def standard(size):
        return Statistics(*((value,) * size for value in (0.0, 1.0, -9.0, 9.0)))

    task = dataclasses.replace(
        TASK,
        observation_statistics=standard(fixed.N_OBSERVATIONS),
        action_statistics=standard(fixed.N_ACTIONS),
    )
    settings = rl.Diffuser(
        horizon=fixed.HORIZON,
        n_diffusion_steps=fixed.N_DIFFUSION_STEPS,
        width_multipliers=(1, 2),
        plan_batch_size=fixed.N_PLANS,
        return_scale=1.0,
    )
    both = Comparison("diffuser", settings, task)
    agent, noise = both.agent, (fixed.DIFFUSION_STEP, fixed.PLAN_NOISE, fixed.TIME)
    actions, states = np.split(fixed.PLANS, [fixed.N_ACTIONS], axis=-1)
    batch = Windows(f32(states), f32(actions), f32(fixed.REWARD))
    both.check("diffusion", lambda: agent.diffusion_loss(batch, Draws(*noise)), agent.denoiser)
    both.check("value", lambda: agent.value_loss(batch, Draws(*noise)), agent.value)
    planner = Planner(settings, agent.space, agent.denoiser, agent.value)
    plans, _ = planner.best(BATCH.observation[:2], Draws(*fixed.PLANNING_NOISE), f32(0.5))
    both.check_value("actions", plans[:, 0, : fixed.N_ACTIONS])


def check_fqf(**chosen):
    as_di_engine = {
        "target_weighting": "uniform",
        "target_fractions": "next",
        "flip_crossed_slopes": True,
    }
    settings = rl.FQF(
        encoder_layers=(8, 8),
        critic_layers=(8,),
        critic_layer_norm=False,
        n_quantiles=fixed.N_QUANTILES,
        n_cosines=8,
        cql_alpha=0,
        ent_coef=0.01,
        **as_di_engine | chosen,
    )
    task = plain_task(fixed.N_OBSERVATIONS, fixed.N_ACTIONS, discrete=True)
    both = Comparison("fqf", settings, task)
    agent, batch = (
        both.agent,
        dataclasses.replace(BATCH, action=tf.constant(fixed.CHOICE, tf.int32)),
    )
    for name, network in (("quantile", agent.critic), ("fraction", agent.head)):
        expected = both.peer_gradients(name)
        _, metrics = both.check_gradients(lambda: agent.loss(batch, KEY), network, expected)
        both.check_value(name, metrics[f"{name}_loss"])


def test_fqf_agrees_with_di_engine_when_set_to_act_like_it():
    check_fqf()


@pytest.mark.parametrize("name", ["target_weighting", "target_fractions", "flip_crossed_slopes"])
def test_each_of_fqfs_defaults_is_a_real_difference_from_di_engine(name):
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check_fqf(**{name: getattr(rl.FQF(), name)})
