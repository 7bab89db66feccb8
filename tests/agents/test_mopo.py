"""MOPO's rollouts and penalties, and the choice among its models."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import tf_offrl as rl
from tests.support import KEY, StubCritics, close, f32, make_batch, set_all, set_up
from tests.tiny_agents import RAW, case
from tf_offrl.agents.mopo.agent import Rows
from tf_offrl.networks.dynamics import Prediction, Step


def agent_with(**chosen):
    settings, dataset, _ = case("mopo")
    return set_up(dataclasses.replace(settings, **chosen), dataset).agent


def test_imagined_rewards_pay_the_largest_noise_and_nothing_counts_after_an_ending():
    agent, followed = agent_with(penalty_weight=2, logged_share=0.2, **RAW), []
    agent.record.lowest.assign([0.1, 0.9, 0.2])
    std = f32([[0.3, 0.4, 0, 0], [0.1, 0.1, 0, 0], [0, 0, 0, 0]])[:, None] * tf.ones([1, 40, 1])

    def step(observation, action, member, key):
        followed.extend(member.numpy())
        ending = f32([1] + [0] * 39)
        return Step(observation + 1, tf.ones([40]), ending, None, Prediction(std, std))

    agent.best_dynamics.step = step
    batch = make_batch([[0.0, 0.0]] * 40)
    batch = dataclasses.replace(
        batch, observation=tf.zeros([40, 3]), next_observation=std[0, :, 1:]
    )
    rows, _ = agent.imagine(batch, KEY)
    close(rows.reward[:6], [1, 0, 0] * 2)  # The logged row pays nothing.
    close(rows.bootstrap[:6], [0.99, 0, 0, 0.99, 0.99, 0.99])
    close(rows.weight[:6] / 3, [0.2, 0.4, 0, 0.2, 0.4, 0.4])
    close(rows.observation[3:6, 0], [0, 0, 1])
    assert set(followed) == {0, 2}


def test_the_noise_penalty_ignores_the_datas_units():
    std = f32([[[3, 0, 0, 4]]])
    close(agent_with(reward_scale=10).noise_penalty(Prediction(std, std)), [5])


def test_the_papers_noise_penalty_is_in_the_users_units():
    agent = agent_with(reward_tune="none", reward_scale=10, penalty_units="logged")
    scale = agent.task.normalization.observation_scale[0]
    std = f32([[[0.3 / scale, 0, 0, 4]]])
    close(agent.noise_penalty(Prediction(std, std)), [5])


def test_mobile_pays_for_the_elites_disagreement_about_value():
    agent = agent_with(penalty="value", n_elites=3, penalty_weight=1.5)
    agent.best_dynamics.outcomes.high.assign(np.full(4, 9))
    agent.target_critics.lowest = lambda observation, action: observation[:, 0]
    mean = f32([2, 4, 6])[:, None, None] * tf.ones([3, 1, 4])
    seen, action = tf.zeros([1, 3]), tf.zeros([1, 2])
    close(agent.value_penalty(seen, action, Prediction(mean, 0 * mean), tf.ones([3]), KEY), [2])
    agent.critics = agent.target_critics = StubCritics(lambda action: [[10.0]])
    floor = agent.value_range()[0]
    for reward, target in ((1 - 1.5 * 2, 7.9), (1, 10.9), (-1e6, floor)):
        rows = Rows(seen, action, f32([reward]), f32([0.99]), seen, f32([1]))
        close(agent.critic_loss(rows, KEY)[1]["q_target_mean"], target)


def test_a_member_that_gets_worse_on_held_out_rows_keeps_its_earlier_weights():
    agent, held, nothing = agent_with(), f32([1, 0]), tf.zeros([3, 2])
    for value, errors in ((1, [0, 0, 0]), (2, [0, 50, 0])):
        set_all(agent.dynamics, value)
        rows = f32([[error, 1e6] for error in errors])[..., None] * tf.ones([4])
        agent.record.note(held, rows, nothing, nothing[0])
        agent.record.keep_best(agent.best_dynamics, agent.dynamics)
    close(agent.best_dynamics.members.kernels[0][:, 0, 0], [2, 1, 2])
    close(agent.record.elites(2), [1, 0, 1])


@pytest.mark.parametrize(
    ("chosen", "message"),
    [({"n_step": 2}, "n_step must stay 1"), ({"n_elites": 8}, "at most n_models")],
)
def test_refusals(chosen, message):
    with pytest.raises(rl.InputError, match=message):
        rl.MOPO(**chosen)
