"""Decision Transformer: its windows, its losses, causality and the cache."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tf_offrl as rl
from tests.support import KEY, bandit, close, f32, set_up, toy_dataset
from tf_offrl.agents.transformer.network import NO_DROPOUT, attend
from tf_offrl.core.batches import Windows
from tf_offrl.core.devices import compiled
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.evaluation.numpy_policy import LoadedPolicy


def small(**chosen):
    sizes = {"train_steps": 9, "warmup_steps": 4, "context_length": 4, "width": 8, "n_heads": 2}
    return rl.DecisionTransformer(**sizes | chosen)


def lively(**chosen):
    """Its blocks start too small to change an output much, so scale them up."""
    agent = set_up(small(**chosen), toy_dataset()).agent
    for variable in agent.actor.transformer.variables:
        variable.assign(variable * (20 if variable.name == "kernel" else 1))
    return agent


def test_windows_hold_undiscounted_returns_to_the_episodes_end():
    steps = np.arange(6.0)
    ends = np.isin(steps, (1, 5))
    dataset = rl.Dataset.from_arrays(steps, np.cos(steps), [-9, 9, 1, 2, 3, 4], ends)
    setup = set_up(small(context_length=2), dataset)
    (sampler,) = setup.learner._windows.values()
    batch = sampler.gather(tf.constant([3, 5, 1]))
    close(batch.real, [[1, 1], [1, 0], [1, 0]])
    close(batch.real * batch.returns_to_go, [[9, 7], [4, 0], [9, 0]])
    close(batch.real * batch.step_numbers.numpy(), [[1, 2], [3, 0], [1, 0]])
    assert dataclasses.astuple(setup.task.episodes)[:6] == (2, 4, 10, 10, 0, 10)
    assert UserPolicy(setup.agent, setup.task).label == "main(target_return=10)"


def test_attention():
    found = attend(f32([[1, 0]]), f32([[1, 0], [0, 1]]), f32([[1], [3]]), 0.0, NO_DROPOUT)
    close(found, [[1.660477]])


def test_losses_count_real_steps_only():
    agent = set_up(small(), toy_dataset()).agent
    agent.actor = lambda *inputs: tf.atanh(f32([[[0.1, -0.2], [0.3, 0], [0.9, 0.9]]]))
    batch = Windows(None, tf.zeros([1, 3, 2]), None, f32([[1, 1, 0]]))
    close(agent.actor_loss(batch, 2 / 3, KEY)[0], 0.035)
    agent = set_up(small(), toy_dataset(discrete=True)).agent
    agent.actor = lambda *inputs: f32([[[2, 1, 0], [9, 0, 0]]])
    for mask, loss in ((None, 1.407606), (tf.constant([False, True, True]), 0.313262)):
        batch = Windows(None, tf.constant([[1, 1]]), None, f32([[1, 0]]), action_mask=mask)
        close(agent.actor_loss(batch, 0.5, KEY)[0], loss)


def test_the_rate_rises_and_then_stays():
    optimizer = set_up(small(), toy_dataset()).agent.actor_optimizer.keras_optimizer
    close([1e4 * optimizer._learning_rate(n) for n in (0, 1, 3, 8)], [0.25, 0.5, 1, 1])


def test_a_prediction_sees_its_own_return_and_state_and_nothing_later():
    actor, rng = lively().actor, np.random.default_rng(0)
    inputs = [f32(rng.normal(size=(1, 4, *shape))) for shape in ((), (3,), (2,))]
    before = actor(*inputs, tf.range(4)[None], NO_DROPOUT)
    for changed, first_affected in ((0, 1), (1, 1), (2, 2)):
        moved = [x.numpy() for x in inputs]
        moved[changed][:, 1] += 1
        after = actor(*map(f32, moved), tf.range(4)[None], NO_DROPOUT)
        is_affected = np.abs(after - before).max(axis=-1)[0] > 1e-6
        assert is_affected.tolist() == [step >= first_affected for step in range(4)]


@pytest.mark.parametrize(
    ("chosen", "contexts"),
    [
        pytest.param({"positions": "distance"}, [1, 2, 3, 4, 3, 4, 3, 4], marks=pytest.mark.slow),
        ({}, [1, 2, 3, 4, 3, 4, 3, 4]),
        ({"use_cache": False}, [1, 2, 3, 4, 4, 4, 4, 4]),
    ],
)
def test_acting_equals_the_trained_model_on_the_same_context(chosen, contexts):
    agent, rng = lively(**chosen), np.random.default_rng(0)
    policy = agent.policies()["main"]
    seen, rewards = f32(rng.normal(size=(2, 8, 3))), f32(rng.random((2, 8)))
    returns, actions = 10 - tf.cumsum(rewards, axis=1, exclusive=True), np.zeros((2, 8, 2), "f4")
    state, fresh = policy.initial_state(2), policy.initial_state(2)
    act = compiled(
        lambda *x: policy.act(*x[:2], KEY, target_return=10.0, previous_reward=x[2]),
        jit_compile=False,
    )
    for step in range(8):
        if step == 1:  # The second episode starts again, so the two fill up at different times.
            state = {name: tf.stack([state[name][0], fresh[name][1]]) for name in state}
            returns += f32([[0], [1]]) * rewards[1, 0]
        action, state = act(seen[:, step], state, rewards[:, step - 1])
        actions[:, step] = action
        for row in range(1 + (step > 0)):
            window = slice(step + 1 - contexts[step - row], step + 1)
            inputs = (x[row : row + 1, window] for x in (returns, seen, f32(actions)))
            head = agent.actor(*inputs, tf.range(8)[None, window] - row, NO_DROPOUT)
            close(action[row], tf.tanh(head[0, -1]))


def test_costs_do_not_raise_the_wanted_return_beyond_the_log():
    setup = set_up(small(context_length=1), bandit([-0.5, 0.5], [-3.0, -1.0]))
    agent = setup.agent

    def action(target, reward):
        later = agent.initial_state(1) | {"step": f32([1])}
        return agent.read(f32([[0]]), later, f32(target), f32([reward]))[0].numpy()

    close(action(-3, -50), action(-1, 0))
    assert abs(action(-3, -1) - action(-1, 0)) > 1e-4
    assert abs(action(5, 0) - action(-1, 0)) > 1e-4  # The user may still ask for more.


def test_logs_cut_at_arbitrary_points_draw_a_warning():
    assert "25% of the episodes" in set_up(small(), toy_dataset()).agent.warnings({})[0]
    assert not set_up(small(), toy_dataset(lengths=(5, 9, 3, 9))).agent.warnings({})


@pytest.mark.slow
@pytest.mark.learning
def test_the_target_return_chooses_the_action(capsys):
    actions = np.tile([-0.5, 0.5], 50)
    settings = small(train_steps=300, context_length=1, n_blocks=1, actor_learning_rate=0.01)
    dataset = bandit(actions, actions, action_space=spaces.Box(-1, 1, (1,)))
    setup = set_up(dataclasses.replace(settings, dropout=0), dataset).train()
    for target in (-0.5, 0.5):
        policy = LoadedPolicy(UserPolicy(setup.agent, setup.task, f"main({target})"))
        close(policy([0.0]), [target], 0.05)
    with pytest.raises(rl.InputError, match="previous_reward must be a finite number"):
        policy([0.0], previous_reward=np.nan)
    policy([0.0])
    assert "no previous_reward" in capsys.readouterr().err
