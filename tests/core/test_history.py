import dataclasses

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tf_offrl as rl
from tests.support import KEY, close, real_file, set_up, toy_dataset
from tests.tiny_agents import CASES, case, tiny
from tf_offrl.config import gin_reader
from tf_offrl.core import units
from tf_offrl.core.agent import Policy
from tf_offrl.core.batches import TransitionRequest, WindowRequest
from tf_offrl.core.history import History, random_shift
from tf_offrl.core.layouts import ObservationLayout
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.data import arrays
from tf_offrl.data.statistics import describe_task
from tf_offrl.evaluation.numpy_policy import CompiledPolicy
from tf_offrl.evaluation.off_policy.candidates import AgentCandidate
from tf_offrl.evaluation.off_policy.eval_set import EvalSet
from tf_offrl.export.probes import probe_observations
from tf_offrl.sampling.derived import stacks_at
from tf_offrl.sampling.store import Store
from tf_offrl.sampling.transitions import TransitionSampler
from tf_offrl.sampling.windows import WindowSampler


@pytest.mark.parametrize("kind", [{}, {"discrete": True}, {"camera": True}])
@pytest.mark.parametrize("history", [History(3), History(3, actions=True)])
def test_training_acting_and_derived_columns_see_the_same_stack(kind, history):
    dataset = toy_dataset(lengths=(3, 5), **kind)
    task = describe_task(dataset, rl.BC(normalize_observations=True))
    store, rows = Store.of(dataset, task), tf.range(3, 7)  # The second episode.
    batch = TransitionSampler(store, TransitionRequest(4), history=history).gather(rows)
    assert batch.observation.shape[1:] == history.seen_task(task).observations.shape
    close(batch.next_observation[:-1], batch.observation[1:])

    seen, logged = [], iter(batch.action)
    echo = Policy.stateless(lambda stack, key: seen.append(stack[0]) or next(logged)[None])
    policy = history.remembering(echo, task)
    state = policy.initial_state(1)
    for row in dataset.observations[4:8]:
        _, state = policy.act(units.observation_to_agent(task, row[None]), state, KEY)
    close(seen, batch.observation)

    frames, actions = stacks_at(dataset, task, history, np.arange(4, 8))
    frames = [units.observation_to_agent(task, frame) for frame in tf.unstack(frames, axis=1)]
    close(history.join(task, frames, tf.unstack(actions, axis=1)), batch.observation)
    if not kind:
        windows = WindowSampler(store, WindowRequest(1, 4), history).gather(tf.constant([0]))
        close(windows.observations[0], batch.observation)


@pytest.mark.parametrize("name", [name for name in CASES if name != "diffuser_goal"])
def test_every_agent_takes_a_history(name):
    settings, dataset, _ = case(name)
    setup = set_up(dataclasses.replace(settings, frame_stack=2, stack_actions=True), dataset)
    for variable in setup.agent.twin.behavior.trainable_variables if name == "svg" else ():
        variable.assign_add(tf.ones_like(variable) / 10)  # Its clone starts at exactly 0.
    policy, parts = UserPolicy(setup.agent, setup.task), probe_observations(setup.task, 2)
    action, state = policy.step(parts, policy.policy.initial_state(2), KEY)
    assert len(action) == 2 and np.any(state["past_actions"])


def test_selection_sees_the_stack_and_the_mask_that_each_policy_acts_on():
    dataset = toy_dataset(discrete=True, masks=True)
    setups = [
        set_up(tiny(rl.BC, **chosen), dataset)
        for chosen in ({}, {"frame_stack": 2, "stack_actions": True}, {"frame_stack": 3})
    ]
    eval_set = EvalSet(dataset, History(3, True), 2, seed=0)
    for setup in setups:
        policy, batch = UserPolicy(setup.agent, setup.task), next(setup.learner._in_order())
        expected, _ = policy.on_stacks.act(
            batch.observation, {}, KEY, action_mask=batch.action_mask
        )
        (candidate := AgentCandidate("", policy)).join(eval_set)
        close(candidate.actions_at(eval_set.positions), expected)


def test_a_random_shift_moves_whole_images_and_repeats_their_edges():
    grid = np.stack(np.meshgrid(range(9), range(9), indexing="ij"), -1).astype("f4")
    moved = random_shift(tf.tile(grid[None], [500, 1, 1, 1]), 2, KEY).numpy()
    offsets = moved[:, 4, 4] - 4
    assert len(np.unique(offsets, axis=0)) == 25 and np.abs(offsets).max() == 2
    close(moved, np.clip(grid + offsets[:, None, None], 0, 8))


@pytest.mark.parametrize(
    ("shape", "seen"),
    [
        ((9, 8), (9, 8, 1)),
        ((9, 8, 3), (9, 8, 3)),
        ((4, 9, 8), (9, 8, 4)),
        ((2, 9, 8, 3), (9, 8, 6)),
    ],
)
def test_images_are_seen_with_their_channels_last(shape, seen):
    layout = ObservationLayout.from_space(spaces.Box(0, 255, shape, np.uint8))
    images = np.random.default_rng(0).integers(0, 256, (2, *shape), "u1")
    flat = layout.flatten([images])
    assert layout.is_image and flat.shape[1:] == seen == layout.shape
    assert flat[1, 5, 6, 0] == images[(1, *[0] * layout.parts[0].channels_first, 5, 6)].flat[0]
    close(units.flatten_observation(layout, [tf.constant(images, tf.float32)]), flat)
    close(layout.unflatten(flat), images)


@pytest.mark.slow
def test_a_continuous_agent_learns_from_pixels_with_a_vector_beside_them():
    """The best action is the dot's position, which is only drawn, times a sign, which is not."""
    rng = np.random.default_rng(0)

    def scenes(n):
        column, sign = rng.integers(2, 19, n), rng.choice([-1.0, 1.0], n)
        camera = np.zeros((n, 24, 24, 3), np.uint8)
        for image, left in zip(camera, column, strict=True):
            image[10:14, left : left + 4] = 255
        return {"camera": camera, "sign": sign[:, None]}, sign * (column - 10) / 10

    (seen, best), actions = scenes(3000), rng.uniform(-1, 1, 3000)
    dataset = rl.Dataset.from_arrays(seen, actions, -((actions - best) ** 2), np.ones(3000))
    rates = {"actor_learning_rate": 1e-3, "critic_learning_rate": 1e-3}
    sizes = {"actor_layers": (64, 64), "critic_layers": (64, 64), "batch_size": 64}
    policy = rl.train(
        rl.TD3BC(train_steps=2500, alpha=50, **rates, **sizes), dataset, "run"
    ).policy()
    seen, best = scenes(200)
    # Without either input, the least error would be 0.42.
    assert np.abs(policy(seen)[:, 0] - best).mean() < 0.15


@pytest.mark.slow
def test_a_stack_makes_up_for_a_missing_velocity():
    whole = rl.load_dataset(real_file("d3rlpy/pendulum_random_v1.1.0.h5"), env_name="Pendulum-v1")
    layout = ObservationLayout.from_space(spaces.Box(-1, 1, (2,)))
    dataset = dataclasses.replace(
        whole,
        observations=whole.observations[:, :2].copy(),
        observation_layout=layout,
        env_spec=None,
    )
    settings = gin_reader.parse(["quick/rebrac.gin"], ["ReBRAC.frame_stack=3"]).agent
    policy, env, total = (
        rl.train(settings, dataset, "run").policy(),
        gymnasium.make("Pendulum-v1"),
        0,
    )
    for episode in range(20):
        policy.reset()
        observation, _ = env.reset(seed=episode)
        for _ in range(200):
            observation, reward, *_ = env.step(policy(observation[:2]))
            total += reward / 20
    print(f"Return: {total:.0f}")
    assert total >= -250


def test_a_stack_does_not_share_the_callers_array():
    policy = rl.train(tiny(rl.BC, frame_stack=2), toy_dataset(), "run", jit_compile=False).policy()
    compiled = CompiledPolicy(policy._compiled.user_policy, jit_compile=False)
    rows = arrays.aligned_zeros((1, 3), np.float32)  # TensorFlow can use such an array in place.
    _, state = compiled.step([rows], compiled.initial_state(1), (0, 0))
    before = [each.numpy() for each in state]
    rows[:] = 5
    np.testing.assert_equal([each.numpy() for each in state], before)
