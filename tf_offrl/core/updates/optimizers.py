"""A network's optimiser, and how the settings choose it and its learning rate."""

import inspect
import math
import types
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_offrl.base.errors import InputError
from tf_offrl.base.keras_objects import Template

_TAKES_EPSILON = ("adam", "adamw", "adamax", "nadam", "rmsprop", "adagrad", "adadelta", "lamb")
_Schedule = keras.optimizers.schedules.LearningRateSchedule


class Optimizer:
    """A built Keras optimiser together with the only variables that it may move.

    `kind` is a name or a template. `epsilon` and `options` apply to a name alone. Unless the rate
    is a schedule already, it rises over `warmup_steps` calls and decays along a cosine over
    `decay_steps`.
    """

    note = ""  # How the settings chose it, where the user could be in doubt.
    decays = False  # Whether its rate follows a cosine whose length is the run's.

    def __init__(
        self,
        kind: str | Template,
        networks: keras.Layer | Sequence[keras.Layer],
        learning_rate: Any,
        *,
        epsilon: float = 1e-8,
        weight_decay: float = 0.0,
        decay_steps: int = 0,
        decay_floor: float = 0.0,
        warmup_steps: int = 0,
        adamw_decay: float = 0.004,
        **options: Any,
    ) -> None:
        self.layers = [networks] if isinstance(networks, keras.Layer) else list(networks)
        self.trained = _trainable(self.layers)
        self.weight_decay = weight_decay
        if isinstance(kind, Template):
            given = kind.build()
            optimizer_class, options = type(given), given.get_config()
            if options.get("use_ema") or "learning_rate" not in options:
                raise InputError(
                    f"{kind} cannot be used with use_ema, or to wrap another optimiser."
                )
        else:
            optimizer_class = type(keras.optimizers.get(kind))
            options |= {"epsilon": epsilon} if kind in _TAKES_EPSILON else {}
            options |= {"weight_decay": adamw_decay} if kind == "adamw" else {}
        rate = learning_rate.build() if isinstance(learning_rate, Template) else learning_rate
        self.is_still = rate == 0
        if (decay_steps or warmup_steps > 1) and not isinstance(rate, _Schedule):
            # A schedule counts the steps that are applied, not the gradients that are gathered.
            gathered = options.get("gradient_accumulation_steps") or 1
            n_rising, rise = warmup_steps // gathered, {}
            if n_rising > 1:
                rate, rise = rate / n_rising, {"warmup_target": rate, "warmup_steps": n_rising - 1}
            n_applied, self.decays = max(1, decay_steps // gathered), bool(decay_steps)
            floor = decay_floor if decay_steps else 1.0
            rate = keras.optimizers.schedules.CosineDecay(rate, n_applied, floor, **rise)
        with tf.variable_creator_scope(_one_for_each_replica):
            self.keras_optimizer = optimizer_class(**options | {"learning_rate": rate})
            self.keras_optimizer.build(self.trained)
        if tf.distribute.has_strategy():
            _keep_to_own_replica(self.keras_optimizer)
        _fuse_adam(self.keras_optimizer)

    def learning_rate(self) -> tf.Tensor:
        """The rate of the next step."""
        return tf.convert_to_tensor(self.keras_optimizer.learning_rate)

    def penalties(self) -> list[tf.Tensor]:
        """The weight decay, and whatever the layers' own regularisers ask for."""
        decay = [self.weight_decay * squared_kernels(self.trained)] if self.weight_decay else []
        return decay + [loss for layer in self.layers for loss in layer.losses]


def squared_kernels(variables: Sequence[keras.Variable]) -> tf.Tensor:
    """The sum of the squared kernel entries, which leaves out biases."""
    kernels = [variable for variable in variables if variable.name == "kernel"]
    return tf.add_n([tf.reduce_sum(tf.square(kernel)) for kernel in kernels])


def for_network(
    settings: Any, name: str, networks: Any, *, default: str = "", **options: Any
) -> Optimizer:
    """`default` names the optimiser of a network that the shared setting does not reach.

    The first of these gives the rate: one chosen in `<name>_optimizer`; a changed
    `<name>_learning_rate`; the rate in `<name>_optimizer`, or one chosen in `optimizer`; the
    default.
    """
    own, field = getattr(settings, f"{name}_optimizer", None), f"{name}_learning_rate"
    kind = own or default or settings.optimizer
    rate = options.pop("learning_rate") if "learning_rate" in options else getattr(settings, field)
    source = f"{type(settings).__name__}.{field}"
    if isinstance(kind, Template):
        declared = type(settings).__dataclass_fields__.get(field)
        is_changed = declared is None or rate != declared.default
        its_rate, is_chosen = _rate_in(kind)
        if (own and is_chosen) or (not is_changed and (own or is_chosen)):
            rate, source = its_rate, "its own rate"
        elif is_chosen:
            source += ", in place of its own rate"
    weight_decay = getattr(settings, f"{name}_weight_decay", 0.0)
    options = {"weight_decay": weight_decay, "adamw_decay": settings.adamw_decay} | options
    optimizer = Optimizer(kind, networks, rate, **options)
    if isinstance(kind, Template):
        optimizer.note = (
            f"{name}: {kind} at {rate:{'.3g' if isinstance(rate, float) else ''}} ({source})"
        )
    elif kind == "adamw":
        optimizer.note = (
            f"{name}: AdamW with a weight decay of {options['adamw_decay']:g} (adamw_decay)"
        )
    return optimizer


def _rate_in(template: Template) -> tuple[Any, bool]:
    """An optimiser's rate, and whether that differs from what its class has unasked."""
    rate = template.config.get("learning_rate")
    if isinstance(rate, dict):
        return Template(keras_object=rate), True
    usual = inspect.signature(type(template.build())).parameters.get("learning_rate")
    default = usual.default if usual and isinstance(usual.default, float) else math.nan
    return rate, not math.isclose(rate or 0, default, rel_tol=1e-6)


def _trainable(layers: Sequence[keras.Layer]) -> list[keras.Variable]:
    for layer in layers:
        if not layer.built and not layer.trainable_variables:
            raise InputError(
                f"{type(layer).__name__} has no weights yet, so its optimiser would train nothing. "
                "Give it a keras.Input, or call it once, before making the optimiser."
            )
    variables = {id(v): v for layer in layers for v in layer.trainable_variables}
    if not variables:
        raise InputError("An optimiser was given no trainable weights, so it would train nothing.")
    return list(variables.values())


def _one_for_each_replica(create: Callable[..., Any], **options: Any) -> Any:
    """Each replica then counts its own steps, with no need to meet the others."""
    return create(**options | {"aggregation": tf.VariableAggregation.NONE})


def _keep_to_own_replica(optimizer: keras.Optimizer) -> None:
    """Makes a step plain arithmetic on gradients that are already summed, which XLA can compile.

    Keras's TensorFlow layer reduces and updates each variable on its own, in hundreds of small
    operations. Its backend-free base class does neither, but is private.
    """
    base = next(type_ for type_ in type(optimizer).__mro__ if type_.__name__ == "BaseOptimizer")
    for name in (
        "_backend_update_step",
        "_apply_weight_decay",
        "_backend_increment_gradient_accumulators",
    ):
        if getattr(type(optimizer), name) is getattr(keras.Optimizer, name):
            object.__setattr__(optimizer, name, types.MethodType(getattr(base, name), optimizer))


def _fuse_adam(optimizer: keras.Optimizer) -> None:
    """Keras spells Adam out in some thirty operations a variable, a quarter of all that is traced.

    TensorFlow has the same arithmetic as one. Clipping, decay and accumulation stay with Keras.
    """
    if type(optimizer) not in (keras.optimizers.Adam, keras.optimizers.AdamW) or optimizer.amsgrad:
        return

    def step(self: Any, gradients: Any, variables: Any, learning_rate: Any) -> None:
        numbers = (learning_rate, self.beta_1, self.beta_2, self.epsilon, self.iterations + 1)
        rate, beta_1, beta_2, epsilon, count = (
            tf.cast(tf.convert_to_tensor(x), tf.float32) for x in numbers
        )
        powers = {"beta1_power": beta_1**count, "beta2_power": beta_2**count}
        for gradient, variable in zip(gradients, variables, strict=True):
            if variable.dtype != "float32":
                self.update_step(gradient, variable, learning_rate)
                continue
            index = self._get_variable_index(variable)
            tf.raw_ops.ResourceApplyAdam(
                var=variable.value.handle,
                m=self._momentums[index].value.handle,
                v=self._velocities[index].value.handle,
                lr=rate,
                beta1=beta_1,
                beta2=beta_2,
                epsilon=epsilon,
                grad=gradient,
                **powers,
            )

    object.__setattr__(optimizer, "_backend_update_step", types.MethodType(step, optimizer))
