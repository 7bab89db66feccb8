"""Settings that only steer a policy can be changed in its label, after training."""

import dataclasses

import numpy as np
import pytest

import tf_offrl as rl
from tests.support import KEY, set_up, toy_dataset, train_briefly
from tests.tiny_agents import CASES
from tf_offrl.core.user_policy import UserPolicy, evaluated_labels

SEEN = np.linspace(-3, 9, 24, dtype="f4").reshape(8, 3)


def act(settings, label=None):
    setup = set_up(settings, toy_dataset())
    policy = UserPolicy(setup.agent, setup.task, label)
    assert setup.agent.settings == settings
    return policy.step([SEEN], policy.policy.initial_state(8), KEY)[0].numpy()


@pytest.mark.parametrize(
    ("case", "policy", "name", "value"),
    [
        ("bcq", "main", "n_action_samples", 1),
        ("bear", "max_q", "n_action_samples", 1),
        ("diffuser", "replan", "plan_batch_size", 1),
        ("diffuser", "replan", "n_guide_steps", 0),
    ],
)
def test_a_label_acts_as_an_agent_built_with_that_setting(case, policy, name, value):
    settings = CASES[case][0]
    found = act(settings, f"{policy}({name}={value})")
    np.testing.assert_equal(found, act(dataclasses.replace(settings, **{name: value})))
    assert (found != act(settings)).any()


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("max_q(n_action_samples=0)", "must be at least 1"),
        ("max_q(n_action_samples=2.5)", "a whole number"),
        ("max_q(n_target_samples=2)", "no parameter 'n_target_samples'"),
    ],
)
def test_other_changes_are_refused(label, message):
    with pytest.raises(rl.InputError, match=message):
        act(CASES["bear"][0], label)


def test_a_stored_run_is_loaded_and_exported_with_the_change(cli):
    train_briefly("run", CASES["bcq"][0])
    label = "main(n_action_samples=1)"
    changed = rl.load_policy("run", policy=label)
    assert changed.label == label and (changed(SEEN) != rl.load_policy("run")(SEEN)).any()
    assert label in cli("export_policy", "--root_dir=run", f"--policy={label}", "--output=out").err


def test_alternatives_can_be_left_out_of_evaluations():
    settings = dataclasses.replace(CASES["bear"][0], default_policy="main")
    assert len(evaluated_labels(set_up(settings, toy_dataset()).agent)) == 3
    alone = dataclasses.replace(settings, evaluate_alternatives=False)
    assert evaluated_labels(set_up(alone, toy_dataset()).agent) == ["main"]
