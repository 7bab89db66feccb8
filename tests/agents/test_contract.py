"""What every agent must do, whichever way it is run."""

import dataclasses
import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_offrl
from tests.export.support import check_export
from tests.gpu_checks import placed_as_on_a_gpu, without_gpu_kernels
from tests.support import KEY, set_up
from tests.tiny_agents import CASES, SLOW, VARIANTS, case
from tf_offrl.agents import AGENT_MODULES
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.export import onnx, saved_model, tflite
from tf_offrl.export.probes import probe_observations
from tf_offrl.training.strategies import make_strategy

pytestmark = pytest.mark.contract


def history(setup):
    """The state before each update, and after the last."""
    states = [setup.learner.snapshot()]
    for step in range(1, setup.learner.total_steps + 1):
        states.append(setup.train(step).learner.snapshot())
    return states


def assert_agree(found, expected):
    assert found.keys() == expected.keys()
    for name, value in found.items():
        rounding = 1e-5 * max(1, np.abs(expected[name]).max())
        np.testing.assert_allclose(value, expected[name], rtol=1e-4, atol=rounding, err_msg=name)


def test_every_agent_has_a_case():
    assert {type(settings).__name__ for settings, _, _ in CASES.values()} == set(AGENT_MODULES)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW)) for n in CASES | VARIANTS]
)
def test_contract(name, tmp_path):
    """One test an agent, because compiling it is most of the cost."""
    settings, dataset, moved = case(name)
    # With a tiny epsilon, Adam turns a gradient that is pure rounding into a full step.
    settings = dataclasses.replace(settings, optimizer=keras.optimizers.Adam(epsilon=1e-3))
    with placed_as_on_a_gpu():
        setup = set_up(settings, dataset)
        states = history(setup)
        check_resuming_anywhere_is_exact(setup, states)
    assert all(phase._program._name for phase in setup.learner._compiled.values()), "not cached"
    check_gpu_kernels(setup, compiled=True)
    check_what_each_phase_moves(setup.agent, states, moved)
    check_eager_execution_agrees(settings, dataset, states[-1])
    check_two_replicas_agree(settings, dataset, states[-1], jit_compile=name in ("td3_bc", "fqf"))
    check_policies_act_within_bounds(setup)
    check_exports(setup, tmp_path)
    graphs = [weakref.ref(p._program._traced.graph) for p in setup.learner._compiled.values()]
    del setup
    gc.collect()
    assert not any(graph() for graph in graphs), "a process that trains again and again would grow"


def check_what_each_phase_moves(agent, states, moved):
    lengths = [phase.length for phase in agent.phases() if phase.length]
    edges = np.cumsum([0, *lengths])
    for start, stop, expected in zip(edges[:-1], edges[1:], moved, strict=True):
        changed = {
            name.split("/")[1]
            for name, value in states[stop].items()
            if name.startswith("agent/")
            and "optimizer" not in name
            and (value != states[start][name]).any()
        }
        assert changed == set(expected.split())


def check_resuming_anywhere_is_exact(setup, states):
    # Any state outside the snapshot would keep its value from the end of the run, and show.
    for state in states[:-1]:
        setup.learner.restore(state)
        np.testing.assert_equal(setup.train().learner.snapshot(), states[-1])


def check_eager_execution_agrees(settings, dataset, expected):
    tf.config.run_functions_eagerly(True)
    try:
        assert_agree(set_up(settings, dataset).train().learner.snapshot(), expected)
    finally:
        tf.config.run_functions_eagerly(False)


def check_two_replicas_agree(settings, dataset, expected, *, jit_compile):
    strategy = make_strategy("mirrored", jit_compile=jit_compile)
    assert strategy.num_replicas_in_sync == 2
    setup = set_up(settings, dataset, strategy=strategy, jit_compile=jit_compile)
    assert_agree(setup.train().learner.snapshot(), expected)
    check_gpu_kernels(setup, compiled=False)


def check_gpu_kernels(setup, *, compiled):
    for phase in setup.learner._compiled.values():
        assert not set().union(*(without_gpu_kernels(step, compiled) for step in phase.steps))


def check_policies_act_within_bounds(setup):
    space, parts = setup.task.actions.to_space(), probe_observations(setup.task, 3)
    for name in setup.agent.policies():
        actor = UserPolicy(setup.agent, setup.task, name)
        actions, _ = actor.step(parts, actor.policy.initial_state(3), KEY)
        assert len(actions) == 3 and all(action in space for action in actions.numpy())


def check_exports(setup, folder):
    for writer in (saved_model, onnx):
        check_export(writer, UserPolicy(setup.agent, setup.task), folder / writer.__name__)


@pytest.mark.slow
@pytest.mark.parametrize("writer", [onnx, tflite])
@pytest.mark.parametrize("name", CASES | VARIANTS)
def test_every_policy_runs_without_tensorflow(name, writer, tmp_path):
    setup = set_up(*case(name)[:2])
    for label in setup.agent.policies():
        # There, the last bit of the noise moves TensorFlow's own action by 1e-4.
        tolerance = 1e-3 if (name, label) == ("diffuser_inverse_energy", "replan") else 1e-4
        policy = UserPolicy(setup.agent, setup.task, label)
        check_export(writer, policy, tmp_path / label, tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_fresh_start_from_disk_matches_an_unbroken_run(name, tmp_path):
    settings, dataset, _ = case(name)

    def final_bytes():
        tf_offrl.train(settings, dataset, tmp_path / "run", save_freq=1, jit_compile=False)
        return next(tmp_path.glob("run/checkpoints/ckpt-6.data*")).read_bytes()

    unbroken = final_bytes()
    for kept in (3, 2):  # Inside a phase, and at a boundary.
        for step in range(kept + 1, 7):
            (tmp_path / f"run/checkpoints/ckpt-{step}.index").unlink()
        assert final_bytes() == unbroken
