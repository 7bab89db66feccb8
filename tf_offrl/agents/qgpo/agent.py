"""Q-guided policy optimisation (Lu et al., arXiv 2304.12824)."""

import dataclasses
import functools

import numpy as np
import tensorflow as tf

from tf_offrl.agents.qgpo.networks import GuidanceNetwork, ScoreNetwork
from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import setting
from tf_offrl.core import fields
from tf_offrl.core.agent import Metrics, Phase, Policy
from tf_offrl.core.batches import DerivedColumn, TransitionRequest, Transitions
from tf_offrl.core.critic_agent import CriticAgent, CriticSettings
from tf_offrl.core.optimize import minimize
from tf_offrl.core.optimizers import Optimizer
from tf_offrl.core.random import Key, shape_of
from tf_offrl.core.task import Task
from tf_offrl.networks.critics import Critics
from tf_offrl.networks.mlp import with_target
from tf_offrl.ops import vp_diffusion
from tf_offrl.ops.backups import softmax_value, td_loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class QGPO(CriticSettings):
    """A diffusion model of the behaviour, steered towards high Q by a learned energy."""

    train_steps: int = fields.train_steps(1_600_000)
    behavior_steps: int = fields.phase_steps(
        600_000, "First updates, which train the diffusion model."
    )
    q_steps: int = fields.phase_steps(
        500_000, "Next updates, which train critics beside the guidance."
    )
    reward_tune: str = fields.reward_tune("return_range")
    n_critics: int = fields.n_critics()
    behavior_batch_size: int = fields.batch_size(4096)
    behavior_layers: tuple[int, ...] = setting(
        (512, 256, 128), "The score network's three widths.", at_least=1
    )
    context_size: int = setting(128, "Width of the score network's conditioning.", at_least=1)
    critic_layers: tuple[int, ...] = fields.layers(256, 256, 256)
    guidance_layers: tuple[int, ...] = fields.layers(256, 256, 256, 256)
    behavior_learning_rate: fields.Rate = fields.learning_rate(1e-4)
    behavior_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    guidance_learning_rate: fields.Rate = fields.learning_rate(3e-4)
    guidance_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    cosine_decay: bool = setting(
        False, "Decay the behaviour and guidance rates to 0, for short runs."
    )
    beta: float = setting(3.0, "The policy is the behaviour times exp(beta Q).", at_least=0)
    beta_q: float = setting(1.0, "How far the backup leans to the best support action.", at_least=0)
    n_support: int = setting(16, "Behaviour actions drawn for each observation.", at_least=2)
    solver_evaluations: int = setting(15, "Network evaluations in one sample.", at_least=1)
    guidance_scale: float = fields.guidance_scale(1.0)
    guidance_scales: tuple[float, ...] = fields.guidance_scales(0, 1, 2, 3, 5, 8, 10)

    def check(self) -> None:
        self.require_within_run("behavior_steps + q_steps", self.behavior_steps + self.q_steps)
        if len(self.behavior_layers) != 3:
            raise InputError(
                f"QGPO.behavior_layers must hold three widths, not {self.behavior_layers}."
            )
        if not self.guidance_layers:
            raise InputError("QGPO.guidance_layers must hold at least one width.")

    def build(self, task: Task, seed: int) -> "QGPOAgent":
        return QGPOAgent(self, task, np.random.default_rng(seed))


class QGPOAgent(CriticAgent):
    def __init__(self, settings: QGPO, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task)
        self.behavior = ScoreNetwork(settings, task, rng)
        self.critics, self.target_critics = with_target(lambda: Critics(settings, task, rng))
        self.guidance = GuidanceNetwork(settings, task, rng)
        self.behavior_optimizer = self._optimizer("behavior", settings.behavior_steps)
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)
        self.guidance_optimizer = self._optimizer(
            "guidance", settings.train_steps - settings.behavior_steps
        )

    def _optimizer(self, name: str, n_steps: int) -> Optimizer:
        # The sampler magnifies the noise that a constant rate leaves in the weights.
        decay_steps = n_steps if self.settings.cosine_decay else 0
        return self.settings.optimizer_for(name, getattr(self, name), decay_steps=decay_steps)

    def phases(self) -> list[Phase]:
        settings = self.settings
        support = DerivedColumn(
            "support actions",
            (settings.n_support, self.task.actions.size),
            lambda observation, key: self.sample(observation, key, settings.n_support),
            remedy="Lower QGPO.n_support, or use less data with --n_train.",
        )
        plain = TransitionRequest(settings.behavior_batch_size)
        supported = settings.transitions(derived=support)
        n_last = settings.train_steps - settings.behavior_steps - settings.q_steps
        return [
            Phase("behavior", settings.behavior_steps, plain, self.update_behavior),
            Phase("critic_and_guidance", settings.q_steps, supported, self.update_both),
            Phase("guidance", n_last, supported, self.update_guidance),
        ]

    def policies(self) -> dict[str, Policy]:
        def guided(observation: tf.Tensor, key: Key, scale: tf.Tensor) -> tf.Tensor:
            return self.sample(observation, key, 1, scale)[:, 0]

        sweep = [{}, *({"scale": scale} for scale in self.settings.guidance_scales)]
        defaults = {"scale": self.settings.guidance_scale}
        return {"guided": Policy.stateless(guided, parameters=defaults, evaluated=sweep)}

    def sample(
        self, observation: tf.Tensor, key: Key, n: int, scale: tf.Tensor | None = None
    ) -> tf.Tensor:
        """[batch, n, size] actions. With no scale the guidance network is never run."""
        n_rows, n_turns = shape_of(observation)[0], self.settings.solver_evaluations
        times = tf.constant(vp_diffusion.solver_times(n_turns), tf.float32)
        noise_scales = vp_diffusion.schedule(times)[1]
        shifts = self.behavior.shifts(observation, tf.tile(times[:, None], [1, n_rows]))
        features = None if scale is None else self.guidance.encoder(observation)

        def predict_noise(noisy: tf.Tensor, turn: tf.Tensor) -> tf.Tensor:
            noise = -self.behavior(noisy, [shift[turn] for shift in shifts])
            if scale is None:
                return noise
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(noisy)
                energy = self.guidance.on_features(noisy, features, tf.fill([n_rows], times[turn]))
            return noise - scale * noise_scales[turn] * tape.gradient(energy, noisy)

        start = key.normal([n_rows, n, self.task.actions.size])
        return tf.clip_by_value(vp_diffusion.solve(predict_noise, start, n_turns), -1.0, 1.0)

    def update_behavior(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        return minimize(self.behavior_optimizer, lambda: self.behavior_loss(batch, key))

    def update_both(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        metrics = minimize(self.critic_optimizer, lambda: self.critic_loss(batch))
        self.move_targets(step)
        return metrics | self.update_guidance(batch, key, step)

    def update_guidance(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        return minimize(self.guidance_optimizer, functools.partial(self.guidance_loss, batch, key))

    def behavior_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """mean |h(a_t, s, t) + z|^2, where z is the noise in a_t."""
        time, noise, noisy = _add_noise(batch.action[:, None], key)
        error = self.behavior(noisy, self.behavior.shifts(batch.observation, time)) + noise
        loss = tf.reduce_mean(tf.reduce_sum(tf.square(error), axis=-1))
        return loss, {"behavior_loss": loss}

    def critic_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """Half of sum_k mean (Q_k(s, a) - y)^2, with V(s') a softmax mean over the support."""
        next_q = self.target_critics.lowest(batch.next_observation, batch.next_derived)
        target = self.backup(batch, softmax_value(next_q, self.settings.beta_q))
        loss, metrics = td_loss(self.critics(batch.observation, batch.action), target)
        return loss / 2, metrics | {"critic_loss": loss / 2}

    def guidance_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """Contrastive energy prediction, over the support actions alone."""
        q = self.target_critics.lowest(batch.observation, batch.derived)
        time, _, noisy = _add_noise(batch.derived, key)
        energies = self.guidance(noisy, batch.observation, time)
        loss, entropy = vp_diffusion.contrastive_energy_loss(energies, self.settings.beta * q)
        return loss, {
            "guidance_loss": loss,
            "label_entropy": entropy,
            "guidance_kl": loss - entropy,
            "support_q_std": tf.reduce_mean(tf.math.reduce_std(q, axis=-1)),
        }


def _add_noise(actions: tf.Tensor, key: Key) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """One time for each row of [batch, n, size], and fresh noise for each action."""
    time_key, noise_key = key.split(2)
    time = time_key.uniform([actions.shape[0]], vp_diffusion.EARLIEST_TIME, 1.0)
    signal_scale, noise_scale = vp_diffusion.schedule(time[:, None, None])
    noise = noise_key.normal(actions.shape)
    return time, noise, signal_scale * actions + noise_scale * noise
