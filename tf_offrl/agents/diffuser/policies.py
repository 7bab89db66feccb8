"""Acting on plans: replanning by value, or following waypoints to a goal."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_offrl.agents.diffuser.plans import Planner, PlanSpace
from tf_offrl.agents.diffuser.settings import DiffuserSettings
from tf_offrl.core import units
from tf_offrl.core.agent import Policy, State
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.ops.backups import pick


def replanning(
    settings: DiffuserSettings, space: PlanSpace, planner: Planner, *, guided: bool
) -> Policy:
    """Stateless when it replans at every step. Unguided, it draws one plan and ranks nothing."""
    interval = settings.replan_interval

    def plan(observation: tf.Tensor, key: Key, **scale: tf.Tensor) -> dict[str, tf.Tensor]:
        if not guided:
            drawn = planner.sample(space.anchors(observation), key)[0]
            actions, states = space.decode(drawn, planner.inverse)
            return {"plan": states, "plan_actions": actions}
        best, value = planner.best(observation, key, **scale)
        actions, states = space.decode(best, planner.inverse)
        return {"plan": states, "plan_actions": actions, "plan_value": value}

    def initial_state(n: Any) -> State:
        if interval == 1:
            return {}
        return {
            "actions": tf.zeros([n, interval, space.action_size]),
            "taken": tf.fill([n], interval),
        }

    def act(observation: tf.Tensor, state: State, key: Key, **scale: tf.Tensor) -> Any:
        if interval == 1:
            return plan(observation, key, **scale)["plan_actions"][:, 0], state
        spent = state["taken"] >= interval
        actions = _renewed(
            state["actions"],
            spent,
            lambda: plan(observation, key, **scale)["plan_actions"][:, :interval],
        )
        taken = tf.where(spent, 0, state["taken"])
        return pick(actions, taken), {"actions": actions, "taken": taken + 1}

    return Policy(
        act,
        initial_state,
        parameters={"scale": settings.guidance_scale} if guided else {},
        evaluated=[{}, *({"scale": scale} for scale in settings.guidance_scales if guided)],
        explain=lambda observation, state, key, **scale: plan(observation, key, **scale),
        acting_settings=[
            *("n_sampling_steps", "sampling_noise", "replan_interval"),
            *(("plan_batch_size", "n_guide_steps", "t_stopgrad") if guided else ()),
            *(("target_return", "condition_weight") if settings.return_conditioning else ()),
        ],
    )


def waypoint_following(
    settings: DiffuserSettings, task: Task, space: PlanSpace, planner: Planner
) -> Policy:
    """Plans when an episode starts and when its goal changes. The plan's own actions are unused."""
    n, horizon = space.action_size, settings.horizon
    goal_columns = task.observations.columns("desired_goal")

    def initial_state(n_episodes: Any) -> State:
        return {
            "plan": tf.zeros([n_episodes, horizon, 2 * n]),
            "goal": tf.zeros([n_episodes, n]),
            "step": tf.zeros([n_episodes], tf.int32),
        }

    def current(observation: tf.Tensor, state: State, key: Key) -> State:
        goal = observation[:, goal_columns]
        stale = (state["step"] == 0) | tf.reduce_any(goal != state["goal"], axis=1)
        anchors = space.anchors(observation[:, space.state_columns], tf.pad(goal, [[0, 0], [0, n]]))
        plan = _renewed(
            state["plan"], stale, lambda: space.states_of(planner.sample(anchors, key)[0])
        )
        return {"plan": plan, "goal": goal, "step": tf.where(stale, 0, state["step"]) + 1}

    def act(observation: tf.Tensor, state: State, key: Key) -> Any:
        state = current(observation, state, key)
        waypoint = pick(state["plan"], tf.minimum(state["step"], horizon - 1))
        moving = (state["step"] < horizon)[:, None]
        waypoint = tf.concat([waypoint[:, :n], tf.where(moving, waypoint[:, n:], 0.0)], axis=1)
        force = steer(observation[:, space.state_columns], waypoint, settings)
        return units.action_to_agent(task.actions, force), state

    return Policy(
        act,
        initial_state,
        explain=lambda *inputs: {"plan": current(*inputs)["plan"]},
        acting_settings=["n_sampling_steps", "sampling_noise", "position_gain", "velocity_gain"],
    )


def steer(state: tf.Tensor, waypoint: tf.Tensor, settings: DiffuserSettings) -> tf.Tensor:
    """A proportional-derivative controller, in the user's units."""
    position_error, velocity_error = tf.split(waypoint - state, 2, axis=-1)
    return settings.position_gain * position_error + settings.velocity_gain * velocity_error


def _renewed(plans: tf.Tensor, stale: tf.Tensor, make: Callable[[], tf.Tensor]) -> tf.Tensor:
    """Replaces the stale plans, and does no work when there are none."""
    return tf.cond(
        tf.reduce_any(stale), lambda: tf.where(stale[:, None, None], make(), plans), lambda: plans
    )
