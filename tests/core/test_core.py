import dataclasses
import os

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import stats

import tf_offrl as rl
from tests.support import KEY, close, f32, plain_task
from tests.tiny_agents import tiny
from tf_offrl.core import devices, units
from tf_offrl.core.fields import OPTIMIZERS
from tf_offrl.core.layouts import ActionLayout, ObservationLayout
from tf_offrl.core.random import Key
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.core.updates.variables import named_variables
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.networks.layers import Dense, Scalar


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"alpha": -1}, "BRACDual.alpha must be at least 0"),
        ({"alpha": float("nan")}, "finite number"),
        ({"alpha": "1"}, "finite number"),
        ({"discount": 1.5}, "at most 1"),
        ({"batch_size": 2.5}, "whole number"),
        ({"batch_size": True}, "whole number"),
        ({"value_penalty": "no"}, "True or False"),
        ({"actor_layers": (64, 0)}, "at least 1"),
        ({"optimizer": "adma"}, "Did you mean 'adam"),
        ({"train_steps": 100}, "warm_start_steps .* is more than"),
    ],
)
def test_bad_settings_are_named(chosen, message):
    with pytest.raises(rl.InputError, match=message):
        rl.BRACDual(**chosen)


def test_settings_take_the_usual_spellings():
    settings = rl.BC(train_steps=1e5, actor_layers=[8, 8], optimizer="Adam")
    assert (settings.train_steps, settings.actor_layers, settings.optimizer) == (
        100_000,
        (8, 8),
        "adam",
    )


@pytest.mark.parametrize("name", rl.agents.AGENT_MODULES)
def test_phases_scale_in_proportion_and_every_setting_is_described(name):
    settings = getattr(rl, name)()
    scaled = settings.with_total_steps(settings.train_steps // 50)
    for field in dataclasses.fields(settings):
        assert field.metadata["description"]
        if field.name.endswith("_steps") and not field.name.startswith("n_"):
            assert getattr(scaled, field.name) == getattr(settings, field.name) // 50


def test_draws_have_the_right_distributions():
    assert stats.kstest(KEY.normal([50_000]), "norm").pvalue > 0.01
    assert stats.kstest(KEY.uniform([50_000], 2.0, 5.0), "uniform", (2, 3)).pvalue > 0.01
    assert stats.chisquare(np.bincount(KEY.integers([50_000], 7))).pvalue > 0.01
    close(
        np.bincount(KEY.categorical(tf.math.log([[0.2, 0.8]] * 50_000))) / 50_000, [0.2, 0.8], 0.005
    )


def test_seeds_steps_streams_splits_and_folds_are_all_independent():
    keys = [
        KEY,
        Key.at(1, 0),
        Key.at(0, 1),
        Key.at(0, 0, "other"),
        *KEY.split(2),
        KEY.fold(0),
        KEY.fold(1),
    ]
    draws = np.array([key.uniform([1000]) for key in keys])
    assert len(np.unique(draws)) > 0.99 * draws.size
    assert np.abs(np.corrcoef(draws) - np.eye(len(keys))).max() < 0.12


def test_xla_draws_what_a_plain_graph_draws():
    def draw(step):
        return Key.at(2**32 - 1, step).normal([7, 3])

    close(devices.compiled(draw)(tf.constant(5)), draw(5))


def test_nested_observations_flatten_by_sorted_key_in_numpy_and_in_tensors():
    inner = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 2])])
    layout = ObservationLayout.from_space(
        spaces.Dict([("z", spaces.Box(-9, 9, (2, 1))), ("a", inner)])
    )
    nested = {"z": np.array([[[7], [8]]]), "a": (np.array([1]), np.array([[1, 0]]))}
    parts = [part.pick(nested) for part in layout.parts]
    expected = [[0, 0, 1, 0, 1, 1, 0, 7, 8]]
    close(layout.flatten(parts), expected)
    close(units.flatten_observation(layout, [f32(part) for part in parts]), expected)
    np.testing.assert_equal(layout.unflatten(np.array(expected)), nested)
    assert layout.columns("z") == slice(7, 9)


def test_actions_convert_both_ways():
    box = ActionLayout((3,), (0, -3, 2), (100, -1, 2))
    close(units.action_to_agent(box, f32([[75, -9, 2]])), [[0.5, -1, 0]])
    close(units.action_to_user(box, f32([[0.5, -1, 0.7]])), [[75, -3, 2]])
    choices = ActionLayout(values=(-5, 0, 25))
    close(units.action_to_agent(choices, tf.constant([25, -5, 0])), [2, 0, 1])
    close(units.action_to_user(choices, tf.constant([2, 0])), [25, -5])


def test_weight_decay_reaches_kernels_only():
    layer = Dense(1, 1, np.random.default_rng(0))
    layer.set_weights([np.full((1, 1), 2.0), np.full(1, 2.0)])
    minimize(
        Optimizer("sgd", layer, 1.0, weight_decay=0.1),
        lambda: (0 * tf.reduce_sum(layer(f32([[1]]))), {}),
    )
    close([layer.kernel[0, 0], layer.bias[0]], [2 - 0.4, 2])


def test_a_variable_that_the_loss_misses_is_an_error():
    used, unused = Scalar(1), Scalar(1)
    with pytest.raises(ValueError, match="does not depend on"):
        minimize(Optimizer("sgd", [used, unused], 1.0), lambda: (used() ** 2, {}))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimiser_descends_and_all_its_state_is_named(name):
    agent = tiny(rl.BC, optimizer=name, alpha_learning_rate=0.1).build(plain_task(), 0)
    minimize(agent.entropy_optimizer, lambda: (agent.alpha_entropy() ** 2, {}))
    assert agent.alpha_entropy() < 1
    named = [key for key in named_variables(agent) if key.startswith("actor_optimizer/")]
    assert len(named) == len(agent.actor_optimizer.keras_optimizer.variables) - 1  # Not the rate.


def test_tf_keras_stays_keras_3_after_tfp_is_imported():
    tiny(rl.BC).build(plain_task(), 0).actor(tf.zeros((1, 1))).log_prob(tf.zeros((1, 1)))
    assert tf.keras.layers.Dense is keras.layers.Dense


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("gredy", "Did you mean greedy"),
        ("cvar(levl=1)", "Did you mean level"),
        ("cvar(level=x)", "not a finite"),
        ("cvar(0)", "above 0"),
        ("cvar(", "Cannot read"),
        ("greedy(1)", "takes none"),
    ],
)
def test_bad_policy_labels(label, message):
    task = plain_task(discrete=True)
    with pytest.raises(rl.InputError, match=message):
        UserPolicy(tiny(rl.QRDQN).build(task, 0), task, label)


def test_xla_is_tuned_without_changing_the_environment(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false")
    devices._tune_xla.cache_clear()
    chain = devices.compiled(lambda x: tf.reduce_sum(tf.nn.relu(x @ x + x[0]), axis=1))
    assert os.environ["XLA_FLAGS"] == "--xla_cpu_enable_fast_math=false"
    assert "ynn" not in chain.experimental_get_compiler_ir(tf.ones((256, 256)))("optimized_hlo")
