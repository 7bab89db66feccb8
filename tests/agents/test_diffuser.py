import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tf_offrl as rl
from tests.support import KEY, close, f32, n_parameters, plain_task, set_all, set_up, toy_dataset
from tests.tiny_agents import CASES
from tf_offrl.agents.diffuser import policies
from tf_offrl.agents.diffuser.plans import Planner, PlanSpace, denoise, value_slope
from tf_offrl.core.batches import Windows
from tf_offrl.core.layouts import ObservationLayout
from tf_offrl.core.task import Statistics
from tf_offrl.core.updates.optimize import blend
from tf_offrl.ops.cosine_diffusion import Schedule

SMALL = {"horizon": 4, "width": 8, "n_groups": 1, "width_multipliers": (1,)}


def unit_task(n_observations, n_actions, *, goals=False):
    def unit(n):
        return Statistics((0.0,) * n, (1.0,) * n, (-1.0,) * n, (1.0,) * n)

    task = plain_task(n_observations, n_actions)
    if goals:
        parts = {
            "desired_goal": spaces.Box(-1, 1, (n_actions,)),
            "observation": spaces.Box(-1, 1, (n_observations,)),
        }
        task = dataclasses.replace(
            task, observations=ObservationLayout.from_space(spaces.Dict(parts))
        )
    statistics = {
        "observation_statistics": unit(task.observations.size),
        "action_statistics": unit(n_actions),
    }
    return dataclasses.replace(task, **statistics, reward_statistics=unit(1))


def sample_with_exact_networks(scale=None, n=40_000, **chosen):
    """Every entry of the data is N(0.5, 0.25), and the value of a plan is its sum."""
    settings = rl.Diffuser(**SMALL, **chosen)
    schedule, space = (
        Schedule.cosine(settings.n_diffusion_steps),
        PlanSpace(settings, unit_task(2, 1)),
    )

    def denoiser(x, k):
        signal, noise = schedule.scales(k)
        clean = 0.5 + 0.25 * signal * (x - 0.5 * signal) / (0.25 * signal**2 + noise**2)
        return (x - signal * clean) / noise if settings.predict_epsilon else clean

    planner = Planner(settings, space, denoiser, lambda x, k: tf.reduce_sum(x, axis=(1, 2)))
    plans = planner.sample(space.anchors(tf.fill((n, 2), 0.125)), KEY, scale and f32(scale))[
        0
    ].numpy()
    assert (plans[:, space.given] == 0.125).all()
    return plans[:, ~space.given]


@pytest.mark.parametrize(
    ("chosen", "mean", "std"),
    [
        ({}, 0.5, 0.432302),
        ({"predict_epsilon": True}, 0.5, 0.432302),
        ({"scale": 0.1}, 0.589831, 0.432302),
        ({"scale": 0.1, "t_stopgrad": 4}, 0.583528, 0.432302),
    ],
)
def test_sampling_with_exact_networks(chosen, mean, std):
    entries = sample_with_exact_networks(**chosen)
    close([entries.mean(), entries.std()], [mean, std], 0.0012)


def test_many_steps_recover_the_datas_spread():
    close(sample_with_exact_networks(n=3000, n_diffusion_steps=1000).std(), 0.497993, 0.004)


def test_unscaled_guidance_pushes_harder():
    assert sample_with_exact_networks(0.1, n=500, scale_grad_by_variance=False).mean() > 1


def test_return_conditioning_extrapolates_from_the_plain_prediction():
    settings = rl.Diffuser(
        **SMALL,
        n_diffusion_steps=1,
        return_conditioning=True,
        condition_weight=2,
        target_return=0.75,
    )
    space = PlanSpace(settings, unit_task(2, 1))
    planner = Planner(settings, space, lambda x, k, returns=0.5: 0 * x + returns, None)
    close(planner.sample(space.anchors(tf.zeros((1, 2))), KEY)[0][0, 1], 0.5 + 2 * 0.25)


@pytest.mark.parametrize(
    ("chosen", "loss"), [({}, 19 / 12), ({"mode": "goal", "action_weight": 1}, 8 / 12)]
)
def test_loss_weights(chosen, loss):
    task = unit_task(2, 1, goals="mode" in chosen)
    agent = rl.Diffuser(**SMALL, **chosen).build(task, 0)
    agent.denoiser = lambda noisy, *inputs: tf.ones_like(noisy)
    found, metrics = agent.diffusion_loss(
        Windows(tf.zeros((2, 4, task.observations.size)), tf.zeros((2, 4, 1)), tf.zeros(2)), KEY
    )
    close([found, metrics["a0_loss"]], [loss, 1])


def test_the_weight_average_copies_at_first_and_then_really_moves():
    agent = rl.Diffuser(**SMALL).build(unit_task(2, 1), 0)
    assert [float(agent.average_rate(tf.constant(step))) for step in (8, 9, 1989)] == [0, 1, 1]
    average, trained = agent.average_denoiser.last, agent.denoiser.last
    set_all(average, 0)
    set_all(trained, 1)
    for step in range(2000, 3000):
        blend(average, trained, agent.average_rate(tf.constant(step)))
    close(average.kernel.numpy(), 0.394230)


def test_parameter_counts():
    agent = rl.Diffuser().build(unit_task(11, 3), 0)
    assert [n_parameters(agent.denoiser), n_parameters(agent.value)] == [3_956_302, 2_294_817]


@pytest.mark.parametrize("horizon", [4, 64, 96])
def test_the_networks_fit_any_horizon_with_attention(horizon):
    settings = rl.Diffuser(
        **SMALL | {"horizon": horizon, "width_multipliers": (1, 2, 2)},
        attention=True,
        kernel_size=7,
    )
    agent, plans = settings.build(unit_task(2, 1), 0), tf.ones((2, horizon, 3))
    assert agent.denoiser(plans, tf.constant([0, 1])).shape == plans.shape
    assert agent.value(plans, tf.constant(0)).shape == [2]


def test_controller():
    close(
        policies.steer(f32([[1, 1, 0.2, 0]]), f32([[1.1, 1.2, 0.5, -0.1]]), rl.Diffuser()),
        [[0.4, 0.1]],
    )


class CountingPlanner:
    """Row h of the nth plan holds n / 10 + h / 100 throughout."""

    inverse = None

    def __init__(self, space):
        self.shape, self.n_plans = space.shape, 0

    def sample(self, anchors, key):
        self.n_plans += 1
        rows = self.n_plans / 10 + np.arange(self.shape[0], dtype="f4")[:, None] / 100
        return tf.zeros_like(anchors) + rows, None


def test_waypoints_are_per_environment_and_a_new_goal_brings_a_new_plan():
    settings, task = rl.Diffuser(**SMALL, mode="goal", velocity_gain=2), unit_task(2, 1, goals=True)
    space = PlanSpace(settings, task)
    policy = policies.waypoint_following(settings, task, space, CountingPlanner(space))
    state, actions = policy.initial_state(2), []
    for goal in (0, 0, 1, 1):
        action, state = policy.act(f32([[0, 0, 0], [goal, 0, 0]]), state, KEY)
        actions.append(action[:, 0])
    # Past the plan's end, the waypoint is its last position, at rest.
    close(np.transpose(actions), [[0.33, 0.36, 0.39, 0.13], [0.33, 0.36, 0.63, 0.66]])


def test_a_replanning_interval_takes_several_actions_from_one_plan():
    settings = rl.Diffuser(**SMALL, replan_interval=2)
    space = PlanSpace(settings, unit_task(2, 1))
    policy = policies.replanning(settings, space, CountingPlanner(space), guided=False)
    state, actions = policy.initial_state(1), []
    for _ in range(4):
        action, state = policy.act(tf.zeros((1, 2)), state, KEY)
        actions.append(action[0, 0])
    close(actions, [0.1, 0.11, 0.2, 0.21])


def test_each_environment_gets_its_own_best_plan():
    settings = rl.Diffuser(**SMALL, plan_batch_size=64, n_diffusion_steps=2)
    space = PlanSpace(settings, unit_task(1, 1))
    planner = Planner(settings, space, lambda x, k: x, lambda x, k: x[:, 0, 0] * x[:, 0, 1])
    plans, _ = planner.best(f32([[1], [-1]]), KEY, f32(0))
    assert plans[0, 0, 0] > 1 and plans[1, 0, 0] < -1


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"horizon": 6, "width_multipliers": (1, 2, 4)}, "cannot halve 2 times"),
        ({"horizon": 16}, "the longest episode has 13"),
        ({"mode": "goal"}, "needs Dict observations with a 'desired_goal'"),
        ({"clip_denoised": True}, "needs Diffuser.normalizer='limits'"),
        ({"n_groups": 3}, "must divide"),
        ({"n_value_actions": 5}, "n_value_actions cannot be more"),
        ({"value_kernel_size": 4}, "value_kernel_size must be odd"),
        ({"inverse_dynamics": True, "replan_interval": 4}, "one action fewer"),
        ({"inverse_dynamics": True, "value_form": "bootstrapped"}, "takes the actions out"),
    ],
)
def test_impossible_settings_are_refused_before_training(chosen, message):
    with pytest.raises(rl.InputError, match=message):
        set_up(dataclasses.replace(CASES["diffuser"][0], **chosen), toy_dataset())


def test_no_sampling_noise_gives_the_mode():
    close(sample_with_exact_networks(n=2, sampling_noise=0.0), 0.5, 0.001)


@pytest.mark.parametrize(("slope", "moved"), [(1e-3, 0.15), (2e-3, 0.3), (50.0, 0.3)])
def test_relative_guidance_moves_the_first_action_by_at_most_its_scale(slope, moved):
    settings = rl.Diffuser(
        **SMALL,
        n_diffusion_steps=1,
        value_form="bootstrapped",
        relative_guidance=True,
        n_guide_steps=1,
        t_stopgrad=0,
    )
    space = PlanSpace(settings, unit_task(2, 1))
    value, usual_slope = (lambda x, k: slope * x[:, 0, 0]), (lambda: f32(2e-3))
    planner = Planner(settings, space, lambda x, k: 0 * x, value, None, usual_slope)
    close(planner.sample(space.anchors(tf.zeros((1, 2))), KEY, f32(0.3))[0][0, 0, 0], moved)


def test_the_value_network_takes_a_shape_of_its_own():
    def sizes(**chosen):
        agent = rl.Diffuser(**SMALL | chosen).build(unit_task(2, 1), 0)
        return n_parameters(agent.denoiser), n_parameters(agent.value)

    assert sizes(value_width=16) == (sizes()[0], sizes(width=16)[1])


def test_the_inverse_model_ignores_steps_into_padding():
    agent = rl.Diffuser(**SMALL, inverse_dynamics=True).build(unit_task(2, 1), 0)
    set_all(agent.inverse, 0)
    actions, real = f32([[[0.5], [1], [1], [1]]]), f32([[1, 1, 0, 0]])
    batch = Windows(tf.zeros((1, 4, 2)), actions, tf.zeros(1), real=real)
    assert agent.space.shape == (4, 2)
    close(agent.inverse_loss(batch)[0], 0.25 / 3)


@pytest.mark.parametrize(("predict_epsilon", "factor"), [(True, 4), (False, -3)])
def test_the_noise_is_the_gradient_of_the_energy(predict_epsilon, factor):
    # U(x) = 3 x has the energy |2 x|^2 / 2, whose gradient is 4 x.
    settings = rl.Diffuser(**SMALL, calc_energy=True, predict_epsilon=predict_epsilon)
    close(denoise(settings, lambda x: 3 * x, f32([[[1, 2]]])), [[[factor, 2 * factor]]])


def test_training_an_energy_takes_true_second_derivatives():
    agent = rl.Diffuser(**SMALL, calc_energy=True).build(unit_task(2, 1), 0)
    batch = Windows(KEY.normal((8, 4, 2)), tf.zeros((8, 4, 1)), tf.zeros(8))
    weights = [variable.value for variable in agent.denoiser.trainable_variables]
    with tf.GradientTape() as tape:
        loss = agent.diffusion_loss(batch, KEY)[0]
    slopes = tape.gradient(loss, weights)
    norm, losses = tf.linalg.global_norm(slopes), []
    for step in (1e-3, -2e-3):
        for weight, slope in zip(weights, slopes, strict=True):
            weight.assign_add(step * slope / norm)
        losses.append(agent.diffusion_loss(batch, KEY)[0])
    close((losses[0] - losses[1]) / 2e-3 / norm, 1, 0.01)


def test_a_window_is_one_transition_that_sees_a_fall():
    ends = np.arange(5) == 4
    dataset = rl.Dataset.from_arrays(
        np.arange(5.0)[:, None], np.linspace(-1, 1, 5), np.ones(5), ends
    )
    settings = rl.Diffuser(**SMALL, value_form="bootstrapped", discount=0.5, termination_penalty=-8)
    learner = set_up(settings, dataset).learner
    batch = learner._windows[learner.phase.request].gather(tf.range(5))
    close(batch.reward, [1.875, 1.875 - 1, 1.75 - 2, 1.5 - 4, 1 - 8])
    close(batch.bootstrap, [0.0625, 0, 0, 0, 0])
    close(batch.next_observation[0], 4)


@pytest.mark.parametrize(("n", "is_read"), [(1, [1, 0, 0, 0]), (None, [1, 1, 1, 1])])
def test_the_bootstrapped_value_reads_only_the_first_state_and_the_first_actions(n, is_read):
    settings = rl.Diffuser(**SMALL, value_form="bootstrapped", n_value_actions=n)
    value = settings.build(unit_task(2, 1), 0).value
    felt = value_slope(value, KEY.normal((1, 4, 3)), None).numpy()[0] != 0
    assert felt[:, 0].tolist() == is_read
    assert felt[0, 1:].all() and not felt[1:, 1:].any()
