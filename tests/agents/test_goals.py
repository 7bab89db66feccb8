"""Hindsight goals, the agents that learn from them, and goals as a policy's input."""

import dataclasses

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tf_offrl as rl
from tests.support import KEY, StubCritics, close, f32, make_batch, set_up, toy_dataset
from tests.tiny_agents import RAW, case, tiny
from tf_offrl.core.batches import GoalMix, Goals
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.evaluation.numpy_policy import LoadedPolicy
from tf_offrl.evaluation.rollouts import Evaluator
from tf_offrl.ops.expectiles import advantage_weights
from tf_offrl.sampling.goals import draw_rows, outcome
from tf_offrl.sampling.transitions import TransitionSampler

N = 40_000
FOR_VALUES = GoalMix(current=0.2, random=0.3, geometric=True)


@pytest.mark.parametrize(
    ("mix", "row", "shares"),
    [
        (GoalMix(geometric=True), 7, [0, 0.1, 0.09, 0.81]),
        (GoalMix(), 7, [0, 0.25, 0.5, 0.25]),
        (FOR_VALUES, 7, [0.2, 0.05, 0.045, 0.405]),
        (FOR_VALUES, 10, [0, 0, 0, 0.7]),
    ],
)
def test_where_goals_come_from(mix, row, shares):
    drawn, is_random = draw_rows(mix, tf.fill([N], row), tf.fill([N], 10), 10**6, 0.9, KEY)
    close([np.mean(drawn == j) for j in range(7, 11)], shares, 0.01)
    close(np.mean(is_random), mix.random, 0.01)


def test_each_step_costs_one_until_the_goal_and_for_ever_after_a_termination():
    distance, span = tf.constant([0, 1, 10, 11, -1, 5, 0]), tf.constant([1, 11, 11, 11, 1, 1, 1])
    reward, bootstrap = outcome(distance, span, tf.range(7) > 4, 0.99)
    close(reward, [0, -1, -9.561792, -10.466175, -1, -100, 0], 1e-4)
    close(bootstrap, [0, 0, 0, 0.99**11, 0.99, 0, 0])


def chain(n, **options):
    """The observation is the row's number. There are no rewards."""
    rows = np.arange(n, dtype="f4")[:, None]
    return rl.Dataset.from_arrays(rows, np.cos(rows), next_observations=rows + 1, **options)


def test_subgoals_stop_at_a_future_goal_and_at_the_episodes_end():
    settings = tiny(rl.HIQL, batch_size=4000, random_goal_share=0.5, **RAW)
    setup = set_up(settings, chain(202, timeouts=np.arange(202) == 100))
    sampler = TransitionSampler(setup.learner._store, setup.agent.phases()[0].request)
    batch, rows = sampler.sample(KEY, 0)
    goal, _, ahead, waypoint, seen = (column.numpy()[:, 0] for column in batch.goals)
    last = np.where(rows <= 100, 100, 201)
    close(ahead, np.minimum(rows + 25, last))
    close(seen, waypoint)
    elsewhere, near = (goal < rows) | (goal > last), (goal > rows) & (goal < ahead)
    close(waypoint[elsewhere], ahead[elsewhere])
    assert ((waypoint == goal) | (waypoint == ahead))[near].all()
    assert 0.5 < np.mean((waypoint == goal)[near]) < 1  # A random goal may lie there by chance.
    close(batch.bootstrap == 0, batch.goals.value[:, 0] == batch.observation[:, 0])


def test_the_policies_losses():
    batch = make_batch([[0.0, 0.0]] * 2, goals=Goals(policy=tf.zeros([2, 3])))
    cloner, climber = (set_up(tiny(kind), toy_dataset()).agent for kind in (rl.GCBC, rl.GCIQL))
    cloner.actor = climber.actor = lambda observation, goal: f32([[0.1, -0.2], [0.3, 0]])
    climber.critics = StubCritics(lambda action: [[-10, -30], [0, 0]])
    close(cloner.actor_loss(batch)[0], 1.872877)  # 0.035 + log 2 pi
    close(climber.actor_loss(batch, 20.0)[0], 1.561863)  # 1 + 0.3 of that
    close(advantage_weights(f32([0.5]), 3, 100), [4.481689])


@pytest.mark.parametrize(("now", "loss"), [((-7, -8), 0.78764), ((-5, -6), 0.33756)])
def test_hiqls_targets_alone_choose_the_expectiles_side(now, loss):
    agent = set_up(tiny(rl.HIQL), toy_dataset()).agent
    agent.code = lambda observation, goal: observation  # 0 before the step, and 1 after it.
    agent.target_critics = StubCritics(lambda code: np.c_[(-4, -6) if code else now,])
    agent.critics = StubCritics(lambda code: [[-5], [-8]])
    batch = make_batch([[0.0, 0.0]], reward=-1.0)
    target, advantage = agent.value_targets(batch)
    close(target, [[-4.96], [-6.94]])
    close(agent.value_loss(batch, target, advantage)[0], loss)


def test_a_goal_is_its_columns_or_a_whole_observation_scaled_as_in_training():
    setup = set_up(tiny(rl.GCBC, goal_columns=(2, 0), normalize_observations=True), toy_dataset())
    sampler = TransitionSampler(setup.learner._store, setup.agent.phases()[0].request)
    trained_on = sampler._goals._goal(tf.constant([5]))
    setup.agent.actor = lambda observation, goal: tf.tanh(goal - trained_on + 0.1)
    policy, goal = LoadedPolicy(UserPolicy(setup.agent, setup.task)), toy_dataset().observations[5]
    for given in (goal, goal[[2, 0]]):
        close(policy([0, 0, 0], goal=given), [5, -2] + np.tanh(0.1) * np.array([5, 1]))
    for wrong in ({}, {"goal": [1]}, {"goal": [1, np.nan]}, {"goal": "home"}):
        with pytest.raises(rl.InputError, match="needs a goal: 2 finite numbers"):
            policy([0, 0, 0], **wrong)
    with pytest.raises(rl.InputError, match="takes no previous_reward"):
        policy([0, 0, 0], goal=goal, previous_reward=1)


def test_a_desired_goal_is_the_goal_and_is_hidden_from_the_state():
    settings, dataset, _ = case("hiql")
    setup = set_up(dataclasses.replace(settings, normalize_observations=True), dataset)
    (batch,) = setup.learner._in_order()
    assert not np.any(batch.observation[:, :2]) and np.all(batch.observation[:, 2:])
    policy, given = UserPolicy(setup.agent, setup.task), []
    reached = dataset.observations[:1, 2:]
    policy._call(
        lambda seen, *_, goal: given.extend([seen, goal]), [reached[:, :2], reached], {}, KEY
    )
    close(given[0], batch.observation[:1])
    close(given[1], batch.observation[:1, 2:4])


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({}, "must name as many other columns"),
        ({"goal_columns": "observatio"}, "Did you mean observation"),
        ({"goal_columns": (2, 6)}, "from 0 to 5"),
        ({"reward_tune": "clip"}, "rewards are not read"),
    ],
)
def test_refusals(chosen, message):
    with pytest.raises(rl.InputError, match=message):
        set_up(tiny(rl.GCBC, **chosen), toy_dataset(goals=True))


class Line(gymnasium.Env):
    """Nine places, of which reset names one."""

    observation_space, action_space = spaces.Box(0, 8, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.choice(9, (2, 1), replace=False).astype("f4")
        self.steps_left = abs(self.goal - self.place)[0]
        return self.place, {"goal": self.goal}

    def step(self, action):
        self.place, self.steps_left = self.place + 2 * action - 1, self.steps_left - 1
        return self.place, 0.0, False, not self.steps_left, {"success": self.place == self.goal}


@pytest.mark.slow
@pytest.mark.learning
@pytest.mark.parametrize("kind", [rl.GCIQL, rl.HIQL])
def test_shortest_paths_are_learned_from_a_random_walk_with_no_rewards(kind):
    actions, places = np.random.default_rng(0).integers(2, size=2000), [4]
    for action in actions:
        places.append(np.clip(places[-1] + 2 * action - 1, 0, 8))
    rows = np.array(places, "f4")[:, None]
    dataset = rl.Dataset.from_arrays(rows[:-1], actions, next_observations=rows[1:])
    names = kind.__dataclass_fields__
    chosen = {name: 5e-3 for name in names if name.endswith("learning_rate")}
    chosen |= {name: (32, 32) for name in names if name.endswith("layers")}
    chosen |= {"n_subgoal_steps": 3} if kind is rl.HIQL else {}
    chosen |= {"train_steps": 1000, "batch_size": 64, "update_rate": 0.1, "discount": 0.9}
    setup = set_up(kind(**chosen, normalize_observations=True), dataset).train()
    with Evaluator(setup.agent, setup.task, Line, n_episodes=50, seed=0) as evaluator:
        assert evaluator.evaluate("main", 0)["success_rate"] > 0.9
