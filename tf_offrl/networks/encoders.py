"""From what an agent sees to a vector of features: by default, or by the user's Keras model."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_offrl.base import keras_objects
from tf_offrl.base.errors import InputError
from tf_offrl.core import units
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.layouts import ObservationLayout
from tf_offrl.core.task import Task
from tf_offrl.networks.convolutions import ImageEncoder
from tf_offrl.networks.layers import Dense, LayerNorm, Network

_IMAGE_FEATURES = 64


def make_encoder(
    settings: AgentSettings, task: Task, rng: np.random.Generator, hidden: Sequence[int] = ()
) -> Network:
    """A network of its own for each call, whose `size` is its number of features.

    By default a vector passes through `hidden` layers, so with none it is unchanged.
    """
    layout, template = task.observations, settings.encoder
    if template is not None:
        make = functools.partial(UsersEncoder, template, rng=rng)
        if layout.has_images and not layout.is_image and not _takes_several(template):
            return ImagesBesideVector(layout, make)
        return make(layout)
    if not layout.has_images:
        return VectorEncoder(layout.size, hidden, rng)
    if layout.is_image and task.actions.discrete:
        return ImageEncoder(layout.shape, rng)
    return ImagesBesideVector(layout, lambda image: NarrowedImageEncoder(image.shape, rng))


class VectorEncoder(Network):
    def __init__(self, n_in: int, hidden: Sequence[int], rng: np.random.Generator) -> None:
        super().__init__()
        sizes = [n_in, *hidden]
        self.hidden = [Dense(a, b, rng) for a, b in itertools.pairwise(sizes)]
        self.size = sizes[-1]

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        for layer in self.hidden:
            inputs = tf.nn.relu(layer(inputs))
        return inputs


class NarrowedImageEncoder(ImageEncoder):
    """Ends in a few bounded features, as in DrQ, so as not to drown an action beside them."""

    def __init__(self, shape: Sequence[int], rng: np.random.Generator) -> None:
        super().__init__(shape, rng)
        self.narrowing = Dense(self.size, _IMAGE_FEATURES, rng)
        self.norm, self.size = LayerNorm(_IMAGE_FEATURES, 1e-5), _IMAGE_FEATURES

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.tanh(self.norm(self.narrowing(super().call(inputs))))


class ImagesBesideVector(Network):
    """Each image goes through an encoder of its own, and the other parts pass unchanged."""

    def __init__(
        self, layout: ObservationLayout, make: Callable[[ObservationLayout], Network]
    ) -> None:
        super().__init__()
        self._layout = layout
        self.images = [make(ObservationLayout((p,), True)) for p in layout.parts if p.image]
        self.size = sum(image.size for image in self.images) + int((~layout.pixels).sum())

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        images, blocks = iter(self.images), units.split_observation(self._layout, inputs)
        parts = zip(self._layout.parts, blocks, strict=True)
        return tf.concat([next(images)(x) if part.image else x for part, x in parts], axis=-1)


class UsersEncoder(Network):
    """A copy of the user's model, seeded from `rng` unless it has pretrained weights."""

    def __init__(
        self, template: keras_objects.Template, layout: ObservationLayout, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self._layout = layout
        wants_parts = layout.has_images or "input_layers" in template.config
        self._by_name = _takes_several(template) and wants_parts and bool(layout.parts[0].path)
        with keras_objects.seeded(int(rng.integers(2**31))):
            self.users_model = template.build()
            _refuse_training_modes(self.users_model)
            example = tf.zeros((1, *layout.shape))
            try:
                self.size = self.call(example).shape[1]
            except (ValueError, TypeError, KeyError, tf.errors.OpError) as error:
                given = tf.nest.map_structure(lambda x: list(x.shape[1:]), self._inputs(example))
                lines = [line for line in str(error).splitlines() if line.strip()]
                raise InputError(
                    f"The encoder cannot take observations of shape {given}: {' '.join(lines[:2])}"
                ) from error
        if template.weights is not None:
            self.users_model.set_weights(template.weights)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        given = self._inputs(inputs)
        if self._by_name and isinstance(self.users_model, keras.Function):
            declared = self.users_model.input
            is_dict = isinstance(declared, dict)
            given = (
                {k: given[k] for k in declared} if is_dict else [given[x.name] for x in declared]
            )
        features = tf.cast(self.users_model(given), tf.float32)
        return tf.reshape(features, (-1, features.shape[1:].num_elements()))

    def _inputs(self, inputs: tf.Tensor) -> Any:
        if not self._by_name:
            return inputs
        blocks = units.split_observation(self._layout, inputs)
        return {part.name: x for part, x in zip(self._layout.parts, blocks, strict=True)}


def _takes_several(template: keras_objects.Template) -> bool:
    """Whether the model declares named inputs, or is a class whose `call` may pick from a dict."""
    inputs = template.config.get("input_layers")
    if inputs is None:
        return not (template["keras_object"]["module"] or "").startswith(("keras", "tf_offrl."))
    return isinstance(inputs, dict) or (len(inputs) > 1 and isinstance(inputs[0], list))


def _refuse_training_modes(model: keras.Layer) -> None:
    """Encoders always run as in inference, where these layers would do nothing in silence."""
    for layer in keras_objects.layers_in(model):
        rates = [getattr(layer, name, None) for name in ("dropout", "recurrent_dropout")]
        drops = any(isinstance(rate, float) and rate > 0 for rate in rates)
        is_random = hasattr(layer, "seed_generator") and rates[0] is None
        has_mode = drops or is_random or isinstance(layer, keras.layers.BatchNormalization)
        if layer.trainable and has_mode:
            cause = " has dropout, which" if drops else ""
            raise InputError(
                f"The encoder's {type(layer).__name__} layer{cause} acts "
                "differently in training, and an encoder may not. Remove it, freeze it with "
                "trainable=False, or use LayerNormalization."
            )
