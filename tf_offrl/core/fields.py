"""Settings that several agents share, so that one idea has one description and range."""

from typing import Any

from tf_offrl.base.settings import setting

# Each of these may also be the Keras object of its kind.
Rate = float | Any
OptimizerChoice = str | Any | None

OPTIMIZERS = (
    *("adam", "adamw", "adamax", "nadam", "sgd", "rmsprop"),
    *("adagrad", "adadelta", "adafactor", "ftrl", "lamb", "lion"),
)
BATCH_SIZE = "Rows in a batch, over all devices."
MAX_STEPS = 2**31 - 1  # The step is an int32 on the device.
REWARD_TUNES = ("none", "return_range", "mean_abs", "standardize", "minus_one", "clip")


def train_steps(default: int) -> Any:
    return setting(default, "Updates in all phases together.", at_least=1, at_most=MAX_STEPS)


def phase_steps(default: int, description: str) -> Any:
    return setting(default, description, at_least=0, phase_length=True)


def batch_size(default: int) -> Any:
    return setting(default, BATCH_SIZE, at_least=1)


def reward_tune(default: str) -> Any:
    description = f"How rewards are changed for training: {', '.join(REWARD_TUNES)}."
    return setting(default, description, choices=REWARD_TUNES)


def discount(default: float = 0.99) -> Any:
    return setting(default, "Discount per step.", at_least=0, at_most=1)


def update_rate(default: float = 0.005) -> Any:
    return setting(default, "Share of the way that targets move each time.", above=0, at_most=1)


def update_freq(default: int = 1) -> Any:
    return setting(default, "Updates between target moves.", at_least=1)


def n_critics() -> Any:
    return setting(2, "Critics in the ensemble.", at_least=1)


def ensemble_q_lambda(default: float) -> Any:
    description = "Weight of the lowest critic against the highest."
    return setting(default, description, at_least=0, at_most=1)


def layers(*default: int) -> Any:
    return setting(default, "Widths of the hidden layers.", at_least=1)


def learning_rate(default: float) -> Any:
    return setting(default, "A learning rate, or a Keras schedule.", at_least=0)


def network_optimizer() -> Any:
    return setting(None, "This network's own optimiser, in place of optimizer.", choices=OPTIMIZERS)


def actor_cosine_decay() -> Any:
    return setting(False, "Decay the actor's rate along a cosine of its steps. Not in the paper.")


def weight_decay() -> Any:
    return setting(0.0, "Weight of the summed squared kernels in the loss.", at_least=0)


def n_action_samples(default: int) -> Any:
    return setting(default, "Candidates ranked by the first critic when acting.", at_least=1)


def alpha_entropy(default: float) -> Any:
    return setting(default, "Weight of the entropy bonus, or its start if trained.", at_least=0)


def train_alpha_entropy(default: bool) -> Any:
    return setting(default, "Adjust alpha_entropy to hold target_entropy.")


def target_entropy() -> Any:
    return setting(None, "The entropy aimed for; None is minus the action's size.")


def vae_kl_weight() -> Any:
    return setting(0.5, "Weight of the KL term in the VAE's loss.", at_least=0)


def delayed_update_freq() -> Any:
    return setting(2, "Updates between moves of the actor and the targets.", at_least=1, at_most=16)


def policy_noise() -> Any:
    return setting(0.2, "Spread of the noise on the backup's action.", at_least=0)


def noise_clip() -> Any:
    return setting(0.5, "The largest noise on the backup's action.", at_least=0)


def exploration_noise() -> Any:
    return setting(0.1, "Spread of the noise on actions in online training.", at_least=0)


def guidance_scale(default: float) -> Any:
    return setting(default, "The guidance scale of the default policy.", at_least=0)


def sampling_noise() -> Any:
    description = "Multiplies the sampler's noise when acting; below 1 is not in the paper."
    return setting(1.0, description, at_least=0)


def guidance_scales(*default: float) -> Any:
    return setting(default, "Other scales, evaluated beside the default.", at_least=0)


def expectile() -> Any:
    return setting(0.7, "How far V leans to the best logged action.", above=0, below=1)


def advantage_beta() -> Any:
    return setting(3.0, "Multiplies the advantage in the cloning weights.", at_least=0)


def max_weight() -> Any:
    return setting(100.0, "The largest cloning weight.", above=0)
