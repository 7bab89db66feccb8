import numpy as np
import pytest
import tensorflow as tf

import tf_offrl as rl
from tests.support import close, needs_tf_agents, set_up, toy_dataset
from tests.tiny_agents import case, tiny
from tf_offrl.base.tf_agents_import import import_tf_agents
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.evaluation.numpy_policy import LoadedPolicy
from tf_offrl.export import tf_policy
from tf_offrl.ops.densities import tfp


def user_policy(settings, dataset, label=None):
    setup = set_up(settings, dataset)
    return UserPolicy(setup.agent, setup.task, label)


@pytest.mark.parametrize("name", ["bc", "bear", "cql", "iql"])
def test_a_density_is_in_the_users_units(name):
    chosen = user_policy(*case(name)[:2], "main")
    policy, seen = LoadedPolicy(chosen), np.float32([chosen.task.observation_statistics.mean] * 2)
    one, many = policy.distribution(seen[0]), policy.distribution(seen)
    assert isinstance(one, tfp().distributions.Distribution)
    assert (one.batch_shape, many.batch_shape, one.event_shape) == ([], [2], [2])
    close(many.mode(), policy(seen), 1e-4)
    # The box is 10 by 2. Only IQL's Gaussian reaches beyond it.
    half = np.array([5, 1]) * (8 if name == "iql" else 1)
    grid = np.stack(np.meshgrid(*[(np.arange(600) + 0.5) / 300 - 1] * 2), -1) * half + [5, -2]
    close(np.mean(one.prob(grid.astype("f4"))) * np.prod(2 * half), 1, 0.02)


def test_choices_keep_their_values_and_their_mask():
    policy = LoadedPolicy(user_policy(tiny(rl.BC), toy_dataset(discrete=True, masks=True)))
    found = policy.distribution([1, 2, 3], [True, False, True])
    assert set(found.sample(200, seed=1).numpy()) <= {5, 7} and found.prob(6) == 0
    close(found.prob(5) + found.prob(7), 1)
    assert found.mode() == policy([1, 2, 3], [True, False, True])


def test_a_policy_with_no_density_names_those_that_have_one():
    with pytest.raises(rl.InputError, match="max_q has no density.*sample, main"):
        LoadedPolicy(user_policy(*case("bear")[:2])).distribution([1, 2, 3])


@needs_tf_agents
@pytest.mark.parametrize("name", ["bc", "bc_discrete"])
def test_a_tf_policy_gives_the_same_distribution(name):
    chosen, seen = user_policy(*case(name)[:2]), tf.ones((2, 3))
    policy = tf_policy.make_tf_policy(chosen)
    time_step = import_tf_agents("trajectories", "This test").restart(seen, 2)
    state = policy.get_initial_state(2)
    greedy = import_tf_agents("policies.greedy_policy", "This test").GreedyPolicy(policy)
    action = policy.action(time_step, state).action
    close(greedy.action(time_step, state).action, action)
    found = policy.distribution(time_step, state).action
    close(found.log_prob(action), LoadedPolicy(chosen).distribution(seen).log_prob(action))
