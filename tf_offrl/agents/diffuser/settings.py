"""Diffuser's settings, and the rules that join them."""

import dataclasses

from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import setting
from tf_offrl.core import fields
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.task import Task


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiffuserSettings(AgentSettings):
    mode: str = setting(
        "value", "value to replan by return, goal to inpaint.", choices=("value", "goal")
    )
    train_steps: int = fields.train_steps(1_000_000)
    value_steps: int = fields.phase_steps(
        200_000, "First updates, which also train the value network."
    )
    batch_size: int = fields.batch_size(64)
    normalize_observations: bool = setting(False, "Always off: see normalizer.", choices=(False,))
    normalizer: str = setting("gaussian", "gaussian or limits.", choices=("gaussian", "limits"))
    horizon: int = setting(32, "Steps in a plan.", at_least=1)
    n_diffusion_steps: int = setting(20, "Denoising steps in one plan.", at_least=1)
    n_sampling_steps: int | None = setting(
        None, "How many of them to take when acting, by DDIM. Not in the paper.", at_least=2
    )
    width: int = setting(32, "Channels at the U-Net's first level.", at_least=4)
    width_multipliers: tuple[int, ...] = setting(
        (1, 2, 4, 8), "Of width, at each level.", at_least=1
    )
    kernel_size: int = setting(5, "Taps in a convolution; odd.", at_least=1)
    n_groups: int = setting(8, "Groups in GroupNorm.", at_least=1)
    attention: bool = setting(False, "Use linear attention in the denoiser.")
    calc_energy: bool = setting(
        False, "Denoise by the gradient of an energy, as DI-engine can. Not in the paper."
    )
    inverse_dynamics: bool = setting(
        False, "Plan observations alone, and infer the action between each two. Not in the paper."
    )
    inverse_layers: tuple[int, ...] = fields.layers(256, 256)
    value_form: str = setting(
        "return",
        "return, or bootstrapped, which reads the first state and the actions: not in the paper.",
        choices=("return", "bootstrapped"),
    )
    value_width: int | None = setting(None, "The return network's width, if its own.", at_least=4)
    value_width_multipliers: tuple[int, ...] | None = setting(
        None, "The return network's width_multipliers, if its own.", at_least=1
    )
    value_kernel_size: int | None = setting(
        None, "The return network's kernel_size, if its own.", at_least=1
    )
    value_layers: tuple[int, ...] = setting(
        (256, 256), "Hidden widths of the bootstrapped value.", at_least=1
    )
    n_value_actions: int | None = setting(
        None, "How many of a plan's actions the bootstrapped value reads; None is all.", at_least=1
    )
    expectile: float = setting(
        0.7, "How far the bootstrapped value leans to the best logged plans.", above=0, below=1
    )
    predict_epsilon: bool = setting(False, "Predict the noise, not the clean plan.")
    clip_denoised: bool = setting(False, "Clip clean estimates to [-1, 1]; needs limits.")
    action_weight: float = setting(10.0, "Loss weight of a plan's first action.", at_least=0)
    loss_discount: float = setting(1.0, "Loss weight of a row against the one before.", above=0)
    use_padding: bool = setting(True, "Let windows run past a termination, filled with zeros.")
    join_episodes: bool = setting(False, "Join episodes that start where the last one stopped.")
    discount: float = fields.discount(0.997)
    termination_penalty: float = setting(-100.0, "Added to the last tuned reward at a termination.")
    denoiser_learning_rate: fields.Rate = fields.learning_rate(2e-4)
    denoiser_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    value_learning_rate: fields.Rate = fields.learning_rate(2e-4)
    value_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    cosine_decay: bool = setting(False, "Decay each rate along a cosine. Not in the paper.")
    update_rate: float = setting(
        0.005, "Share of the way that the weight average moves.", above=0, at_most=1
    )
    update_freq: int = setting(10, "Updates between moves of the weight average.", at_least=1)
    average_start_steps: int = fields.phase_steps(2000, "Until then the average is a copy.")
    plan_batch_size: int = setting(64, "Plans ranked at each replanning.", at_least=1)
    replan_interval: int = setting(
        1, "Actions taken from a plan before the next, which divides acting's cost.", at_least=1
    )
    guidance_scale: float = fields.guidance_scale(0.1)
    guidance_scales: tuple[float, ...] = fields.guidance_scales()
    n_guide_steps: int = setting(2, "Gradient shifts before each denoising step.", at_least=0)
    t_stopgrad: int = setting(2, "The last denoising steps, which are not guided.", at_least=0)
    scale_grad_by_variance: bool = setting(True, "Multiply guidance by the step's variance.")
    relative_guidance: bool = setting(
        False,
        "The scale is the most that one shift moves the first action, in the normaliser's units. "
        "Not in the paper.",
    )
    sampling_noise: float = fields.sampling_noise()
    return_conditioning: bool = setting(False, "Also tell the denoiser the window's return.")
    condition_dropout: float = setting(
        0.1, "Share of rows that hide the return.", at_least=0, below=1
    )
    return_scale: float | None = setting(
        None, "Divides returns; None is the largest that the rewards allow.", above=0
    )
    target_return: float = setting(0.9, "The scaled return that plans are asked for.")
    condition_weight: float = setting(
        1.2, "Weight w in U(none) + w (U(return) - U(none)).", at_least=0
    )
    position_gain: float = setting(1.0, "The waypoint controller's pull on position.", at_least=0)
    velocity_gain: float = setting(1.0, "The waypoint controller's pull on velocity.", at_least=0)

    @property
    def steps_with_value(self) -> int:
        return 0 if self.mode == "goal" else self.value_steps

    @property
    def bootstraps(self) -> bool:
        return self.value_form == "bootstrapped" and self.steps_with_value > 0

    @property
    def value_shape(self) -> tuple[int, tuple[int, ...], int]:
        """The return network's width, multipliers and kernel size."""
        return (
            self.value_width or self.width,
            self.value_width_multipliers or self.width_multipliers,
            self.value_kernel_size or self.kernel_size,
        )

    @property
    def needs_rewards(self) -> bool:  # type: ignore[override]
        return self.mode != "goal" or self.return_conditioning

    def check(self) -> None:
        if self.encoder is not None:
            raise InputError("Diffuser takes no encoder: its plans are made of observations.")
        if self.mode == "goal" and self.frame_stack > 1:
            raise InputError("Diffuser.mode='goal' steers by one state, so frame_stack must be 1.")
        multipliers = self.width_multipliers
        if multipliers[:1] != (1,):
            raise InputError(f"Diffuser.width_multipliers must start with 1, not {multipliers}.")
        factor = 2 ** (len(multipliers) - 1)
        if self.horizon % factor:
            raise InputError(
                f"Diffuser.horizon is {self.horizon}, which the U-Net cannot halve "
                f"{len(multipliers) - 1} times. "
                f"Use a multiple of {factor}, or fewer width_multipliers."
            )
        if self.kernel_size % 2 == 0 or self.width % 2:
            raise InputError("Diffuser.kernel_size must be odd, and Diffuser.width even.")
        if self.width % self.n_groups:
            raise InputError(
                f"Diffuser.n_groups ({self.n_groups}) must divide the width ({self.width})."
            )
        if self.steps_with_value and not self.bootstraps:
            self._check_value_shape()
        if self.inverse_dynamics:
            self._check_inverse_dynamics()
        if (self.n_sampling_steps or 0) > self.n_diffusion_steps:
            raise InputError(
                f"Diffuser.n_sampling_steps ({self.n_sampling_steps}) cannot be more than "
                f"Diffuser.n_diffusion_steps ({self.n_diffusion_steps})."
            )
        if self.calc_energy and self.attention:
            raise InputError("Diffuser.calc_energy cannot be used with Diffuser.attention.")
        if self.clip_denoised and self.normalizer != "limits":
            raise InputError("Diffuser.clip_denoised needs Diffuser.normalizer='limits'.")
        if self.replan_interval > self.horizon:
            raise InputError("Diffuser.replan_interval cannot be more than Diffuser.horizon.")
        if (self.n_value_actions or 0) > self.horizon:
            raise InputError("Diffuser.n_value_actions cannot be more than Diffuser.horizon.")
        if self.mode == "goal" and self.horizon < 2:
            raise InputError("Diffuser.mode='goal' needs a horizon of 2 or more.")

    def _check_value_shape(self) -> None:
        width, multipliers, kernel_size = self.value_shape
        if kernel_size % 2 == 0 or width % 2:
            raise InputError("Diffuser.value_kernel_size must be odd, and value_width even.")
        deepest = width * multipliers[-1]
        if width % self.n_groups or deepest % (4 * self.n_groups):
            raise InputError(
                f"Diffuser.n_groups ({self.n_groups}) must divide the value network's width "
                f"({width}) and a quarter of its widest level ({deepest})."
            )

    def _check_inverse_dynamics(self) -> None:
        if self.replan_interval >= self.horizon:
            raise InputError(
                "With Diffuser.inverse_dynamics a plan holds one action fewer than its horizon, "
                "so the horizon must be more than Diffuser.replan_interval."
            )
        if self.bootstraps or self.relative_guidance:
            raise InputError(
                "Diffuser.inverse_dynamics takes the actions out of plans, but "
                "value_form='bootstrapped' and relative_guidance read them."
            )

    def require_within_run(self, name: str, steps: int) -> None:
        if name == "value_steps" and self.mode == "value":  # The others may outlast a short run.
            super().require_within_run(name, steps)

    def check_task(self, task: Task) -> None:
        super().check_task(task)
        if self.mode != "goal":
            return
        state = task.observations.columns("observation")
        goal = task.observations.columns("desired_goal")
        n = task.actions.size
        if (
            not state
            or not goal
            or (state.stop - state.start, goal.stop - goal.start) != (2 * n, n)
        ):
            raise InputError(
                "Diffuser.mode='goal' needs Dict observations with a "
                f"'desired_goal' of {n} numbers "
                f"and an 'observation' of {2 * n}, position then velocity. These are: "
                f"{task.observations.describe()}."
            )
