"""Flow policies and chunks, on numbers worked out by hand."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tf_offrl as rl
from tests.support import KEY, StubCritics, bandit, close, f32, make_batch, set_up, toy_dataset
from tests.tiny_agents import RAW, tiny
from tf_offrl.agents.flow.chunks import chunk_policy
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.ops import flows
from tf_offrl.sampling.transitions import TransitionSampler

BOX = spaces.Box(-1, 1, (1,))


def test_the_flow_is_asked_between_noise_and_data():
    def velocity(point, time):
        close(point, [[0.875, -0.7]])
        return f32([[0, 1]])

    # The target is (-0.5, 1.2), so the errors are 0.5 and -0.2.
    close(flows.flow_loss(velocity, f32([[1, -1]]), f32([[0.5, 0.2]]), f32([[0.25]]), 1.0), 0.145)


@pytest.mark.parametrize(
    ("velocity", "expected"),
    [
        (lambda x, u: -x, [0.174339, 1]),  # 0.9^10 of the noise, then one clip.
        (lambda x, u: u, [0.95, 1]),  # Times run from 0 to 0.9.
        (lambda x, u: (f32([0.3, -0.2]) - x) / (1 - u), [0.3, -0.2]),
    ],
)
def test_euler(velocity, expected):
    close(flows.integrate(velocity, f32([[0.5, 4]]), 10), [expected])


@pytest.mark.parametrize(
    ("q_scale", "loss", "gradient"), [(1.0, -0.95, [5, 0]), (2.4, 0.45, [5, 1.166667])]
)
def test_q_sees_the_clipped_action_and_distillation_does_not(q_scale, loss, gradient):
    agent, action = set_up(tiny(rl.FQL, alpha=10), toy_dataset()).agent, f32([[1.5, 0.2]])
    agent.actor = lambda observation, noise: action
    agent.critics = StubCritics(lambda b: [2 * b[:, 0] + b[:, 1], 2 * b[:, 0] + 3 * b[:, 1]])
    with tf.GradientTape() as tape:
        tape.watch(action)
        found, _ = agent.actor_loss(None, None, f32([[1, 0]]), q_scale)
    close(found, loss)
    close(tape.gradient(found, action), [gradient])


@pytest.mark.parametrize(("joined", "target", "best"), [("mean", 5.95, 0), ("min", 4.96, 1)])
def test_critics_are_joined_alike_in_backups_and_in_acting(joined, target, best):
    agent = set_up(tiny(rl.FlowBestOfN, q_aggregation=joined), toy_dataset()).agent
    batch, candidates = make_batch([[0.0, 0.0]]), f32([[[0, 0], [1, 1], [2, 2]]])
    agent.transport = lambda observation, noise: candidates
    agent.critics = StubCritics(lambda action: [[[1, 4, 6]], [[9, 4, 3]]])
    agent.target_critics = StubCritics(lambda action: [[4], [6]])
    close(agent.choose(batch.observation, KEY), [[best, best]])
    close(agent.critic_inputs(batch, KEY)[1], [target])
    agent.critics = StubCritics(lambda action: [[5], [7]])
    close(agent.critic_loss(batch, batch.action, f32([5.95]))[0], 1.0025)


def test_chunks_stop_at_an_episodes_end():
    rewards = [1, 2, 3, 0] + [1, 2, 3] + [1, 2] + [1, 2, 0]
    ends = np.eye(12, dtype=bool)
    steps = np.arange(12.0)[:, None]
    dataset = rl.Dataset.from_arrays(
        steps,
        steps / 20,
        rewards,
        ends[6] | ends[8],
        ends[3] | ends[10],
        steps + 1,
        action_space=BOX,
    )
    setup = set_up(tiny(rl.FQL, chunk_size=3, discount=0.9, **RAW), dataset)
    agent, request = setup.agent, setup.agent.phases()[0].request
    batch = TransitionSampler(setup.learner._store, request).gather(tf.constant([0, 4, 7, 9]))
    agent.target_critics = StubCritics(lambda action: np.full((2, 4), 10))
    agent.choose = lambda observation, key: tf.fill([4, 3], -1.0)
    action, target = agent.critic_inputs(batch, KEY)
    close(target[:3], [12.52, 5.23, 2.8])
    close(action[1:3], [[0.2, 0.25, 0.3], [0.35, 0.4, -1]])  # The policy fills in after the end.
    close(agent.logged(batch)[1][3], [1, 1, 0])
    # The last row, which a time limit cut short, adds nothing.
    agent.critics = StubCritics(lambda action: [target + [2, 2, 2, 99]] * 2)
    close(agent.critic_loss(batch, action, target)[0], 3)


def test_each_episode_plays_its_chunk_to_the_end():
    policy = chunk_policy(lambda seen, key: seen + [0.0, 0.1, 0.2], 3, 1)
    state, played = policy.initial_state(2), []
    for step in range(5):
        if step == 1:  # The second episode starts again.
            state = {name: tf.stack([value[0], 0 * value[1]]) for name, value in state.items()}
        action, state = policy.act(tf.fill([2, 1], float(step)), state, KEY)
        played.append(action[:, 0])
    close(np.transpose(played), [[0, 0.1, 0.2, 3, 3.1], [0, 1, 1.1, 1.2, 4]])


def test_chunks_and_n_step_exclude_each_other():
    with pytest.raises(rl.InputError, match="FQL.n_step must stay 1"):
        rl.FQL(chunk_size=2, n_step=2)


@pytest.mark.slow
@pytest.mark.learning
def test_a_flow_keeps_both_modes_and_the_best_of_n_picks_the_better():
    actions = np.tile([-0.8, 0.8], 100)
    dataset = bandit(actions, actions, action_space=BOX)
    settings = rl.FlowBestOfN(
        train_steps=1000,
        batch_size=64,
        flow_layers=(32, 32),
        critic_layers=(8,),
        flow_learning_rate=keras.optimizers.schedules.CosineDecay(0.01, 1000),
        critic_learning_rate=5e-3,
        n_target_samples=1,
    )
    setup = set_up(settings, dataset).train()
    for label, upper in (("behavior", 0.5), ("main(n_action_samples=3)", 1 - 2**-3)):
        drawn, _ = UserPolicy(setup.agent, setup.task, label).step([tf.zeros([2000, 1])], {}, KEY)
        assert np.mean(np.abs(drawn) > 0.5) > 0.85 and abs(np.mean(drawn > 0) - upper) < 0.08
