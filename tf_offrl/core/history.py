"""What an agent sees of the last few steps, stacked alike in training and in acting."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_offrl.core import units
from tf_offrl.core.agent import Policy, State
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.layouts import ObservationLayout, Part
from tf_offrl.core.random import Key
from tf_offrl.core.task import Statistics, Task

_SIDES_A_SHIFT = 20  # DrQ moves 84 pixels by up to 4 (arXiv 2004.13649).


@dataclasses.dataclass(frozen=True)
class History:
    """The last `frames` observations, oldest first, and with `actions` those taken between them.

    Before an episode's start, its first observation repeats and the actions are all zeros.
    `shift` is the most pixels that an image moves in training.
    """

    frames: int = 1
    actions: bool = False
    shift: int = 0

    @classmethod
    def of(cls, settings: AgentSettings, task: Task) -> "History":
        sides = [min(part.image_shape[:2]) for part in task.observations.parts if part.image]
        shift = settings.random_shift
        if shift is None:
            shift = 0 if task.actions.discrete else min(sides, default=0) // _SIDES_A_SHIFT
        return cls(settings.frame_stack, settings.stack_actions, shift * bool(sides))

    @property
    def n_actions(self) -> int:
        return (self.frames - 1) * self.actions

    def seen_task(self, task: Task) -> Task:
        """The task with the layout of what `join` gives, in which images have channels last."""
        layout, statistics = task.observations, task.observation_statistics
        n_past = self.n_actions * task.actions.size
        if not layout.has_images:
            if self.frames == 1:
                return task
            seen = ObservationLayout((Part((), (self.frames * layout.size + n_past,)),))
            past = task.action_statistics or Statistics(*[(0.0,) * task.actions.size] * 4)
            columns = zip(*map(dataclasses.astuple, (statistics or past, past)), strict=True)
            stacked = Statistics(*(a * self.frames + b * self.n_actions for a, b in columns))
            return dataclasses.replace(
                task, observations=seen, observation_statistics=statistics and stacked, frame=layout
            )
        parts = []
        for part in layout.parts:
            *outer, depth = part.image_shape if part.image else (part.size,)
            path = part.path or (("image",) if self.actions else ())
            parts.append(Part(path, (*outer, depth * self.frames), image=part.image))
        parts += [Part(("past_actions",), (n_past,))] if self.actions else []
        seen = ObservationLayout(tuple(parts), layout.is_image and not self.actions)
        return dataclasses.replace(task, observations=seen, observation_statistics=None)

    def join(
        self,
        task: Task,
        frames: Sequence[tf.Tensor],
        actions: Sequence[tf.Tensor] = (),
        key: Key | None = None,
    ) -> tf.Tensor:
        """All in the agent's units, with choices one-hot. With a key, images are shifted."""
        layout = task.observations
        if not layout.has_images:
            return tf.concat([*frames, *actions], axis=-1)
        by_part = zip(*(units.split_observation(layout, frame) for frame in frames), strict=True)
        blocks = [tf.concat(stack, axis=-1) for stack in by_part]
        if key is not None and self.shift:
            blocks = [
                random_shift(block, self.shift, part_key) if part.image else block
                for part, block, part_key in zip(
                    layout.parts, blocks, key.split(len(blocks)), strict=True
                )
            ]
        if layout.is_image and not self.actions:
            return blocks[0]
        flat = [tf.reshape(block, (-1, block.shape[1:].num_elements())) for block in blocks]
        return tf.concat([*flat, *actions], axis=-1)

    def remembering(self, policy: Policy, task: Task) -> Policy:
        """The policy on single observations. Its state also holds the earlier steps."""
        if self.frames == 1 and not task.observations.has_images:
            return policy
        *outer, depth = task.observations.shape
        size = task.actions.size
        shapes = {"frames": [*outer, depth * (self.frames - 1)], "started": []}
        shapes |= {"past_actions": [self.n_actions * size]} if self.actions else {}
        own = shapes if self.frames > 1 else {}

        def initial_state(n: Any) -> State:
            remembered = {name: tf.zeros([n, *shape]) for name, shape in own.items()}
            return policy.initial_state(n) | remembered

        def frames_of(observation: tf.Tensor, state: State) -> list[tf.Tensor]:
            if not own:
                return [observation]
            started = tf.reshape(state["started"] > 0, [-1] + [1] * (len(outer) + 1))
            earlier = tf.split(state["frames"], self.frames - 1, axis=-1)
            return [*(tf.where(started, frame, observation) for frame in earlier), observation]

        def stacked(function: Callable[..., Any] | None) -> Any:
            def call(observation: tf.Tensor, state: State, key: Key, **parameters: Any) -> Any:
                assert function is not None
                past = [state["past_actions"]] if self.actions else []
                seen = self.join(task, frames_of(observation, state), past)
                inner = {name: value for name, value in state.items() if name not in own}
                return function(seen, inner, key, **parameters)

            return function and call

        def act(observation: tf.Tensor, state: State, key: Key, **parameters: Any) -> Any:
            action, following = stacked(policy.act)(observation, state, key, **parameters)
            if own:
                frames = tf.concat(frames_of(observation, state)[1:], axis=-1)
                following = following | {
                    "frames": frames,
                    "started": tf.ones_like(state["started"]),
                }
            if self.actions:
                taken = units.action_features(task.actions, action)
                following["past_actions"] = tf.concat([state["past_actions"][:, size:], taken], -1)
            return action, following

        def after_action(state: State, action: tf.Tensor) -> State:
            inner = {name: value for name, value in state.items() if name not in own}
            state = state | policy.after_action(inner, action)
            if self.actions:
                taken = units.action_features(task.actions, action)
                state["past_actions"] = tf.concat([state["past_actions"][:, :-size], taken], -1)
            return state

        return dataclasses.replace(
            policy,
            act=act,
            after_action=after_action,
            initial_state=initial_state,
            explain=stacked(policy.explain),
            distribution=stacked(policy.distribution),
        )


def random_shift(images: tf.Tensor, most: int, key: Key) -> tf.Tensor:
    """Moves each image by up to `most` pixels along both axes, repeating its edges."""
    offsets = key.integers([images.shape[0], 2], 2 * most + 1) - most
    for axis in (1, 2):
        side = images.shape[axis]
        sources = tf.clip_by_value(tf.range(side) + offsets[:, axis - 1, None], 0, side - 1)
        images = tf.gather(images, sources, axis=axis, batch_dims=1)
    return images
