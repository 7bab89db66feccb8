"""Reading and advancing the flat stacks of `core.history`, with any leading axes."""

import dataclasses

import tensorflow as tf

from tf_offrl.core.history import History


@dataclasses.dataclass(frozen=True)
class Stacks:
    """`size` is one observation's, and `action_size` one action's, with a choice one-hot."""

    history: History
    size: int
    action_size: int

    @property
    def width(self) -> int:
        return self._past + self.history.n_actions * self.action_size

    def frame(self, stack: tf.Tensor, back: int = 0) -> tf.Tensor:
        end = self._past - back * self.size
        return stack[..., end - self.size : end]

    def last_action(self, stack: tf.Tensor) -> tf.Tensor:
        """It has no columns if the history holds no actions."""
        return stack[..., max(self._past, self.width - self.action_size) :]

    def features(self, stack: tf.Tensor) -> tf.Tensor:
        """Earlier frames as changes, which a network would find slowly among such like numbers."""
        if self.history.frames == 1:
            return stack
        changes = stack[..., self.size : self._past] - stack[..., : self._past - self.size]
        return tf.concat([changes, stack[..., self._past - self.size :]], axis=-1)

    def advanced(self, stack: tf.Tensor, action: tf.Tensor, frame: tf.Tensor) -> tf.Tensor:
        parts = [stack[..., self.size : self._past], frame]
        if self.history.n_actions:
            parts += [stack[..., self._past + self.action_size :], action]
        return tf.concat(parts, axis=-1)

    def offset(self, stack: tf.Tensor, amounts: tf.Tensor) -> tf.Tensor:
        """With the same amounts added to every frame."""
        frames = stack[..., : self._past] + tf.concat([amounts] * self.history.frames, axis=-1)
        return tf.concat([frames, stack[..., self._past :]], axis=-1)

    @property
    def _past(self) -> int:
        return self.history.frames * self.size
