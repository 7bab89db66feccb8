"""The defaults and the shipped presets do not depend on the data's units."""

import dataclasses
import json

import numpy as np
import pytest

import tf_offrl as rl
from benchmarks import departures
from tests.support import PROJECT, close, real_file, toy_dataset
from tf_offrl.agents import AGENT_MODULES
from tf_offrl.config import gin_reader
from tf_offrl.core import units
from tf_offrl.data.statistics import describe_task

PRESETS = PROJECT / "gin_configs"
PAPERS = sorted(path.name for path in PRESETS.glob("*.gin"))
QUICK = [f"quick/{name}" for name in PAPERS]
TUNED = "awac bcq bear brac_dual brac_primal cql diffuser iql qgpo rebrac td3_bc".split()
LOCOMOTION = [f"tasks/locomotion/{name}.gin" for name in TUNED]
IGNORE_REWARDS = (rl.BC, rl.GCBC, rl.GCIQL, rl.HIQL, rl.DecisionTransformer)  # Or scale their own.


def settings_of(name):
    if name in AGENT_MODULES:
        return getattr(rl, name)()
    return gin_reader.parse([str(PRESETS / name)], online=True).agent


@pytest.mark.parametrize("name", [*AGENT_MODULES, *QUICK, *LOCOMOTION])
def test_an_agent_sees_the_same_data_in_any_units(name):
    settings = settings_of(name)

    def seen(factor, offset):
        plain = toy_dataset()
        dataset = dataclasses.replace(
            plain,
            observations=plain.observations * np.float32(factor) + np.float32(offset),
            rewards=np.float32(factor) * plain.rewards,
            returns=factor * plain.returns,
        )
        task = describe_task(dataset, settings)
        observations = units.observation_to_agent(task, dataset.observations)
        return observations, units.reward_to_agent(task, dataset.rewards)

    (observations, rewards), (other_observations, other_rewards) = seen(1, 0), seen(100, 273)
    if not isinstance(settings, rl.Diffuser):  # It has a normaliser of its own.
        close(other_observations, observations, 1e-3)
    if not isinstance(settings, IGNORE_REWARDS):
        close([other_rewards, seen(0.01, 0)[1]], [rewards] * 2)


@pytest.mark.parametrize("name", [*AGENT_MODULES, *QUICK])
def test_critics_have_layer_norm(name):
    assert getattr(settings_of(name), "critic_layer_norm", True)


def test_rewards_that_are_all_zero_are_left_alone():
    dataset = rl.Dataset.from_arrays(np.zeros((4, 1)), np.linspace(-1, 1, 4), np.zeros(4))
    assert describe_task(dataset, rl.SAC()).normalization.reward_scale == 1


@pytest.mark.parametrize("name", PAPERS)
def test_a_papers_file_states_each_value_that_is_no_longer_the_default(name):
    settings = settings_of(name)
    names = json.loads((PROJECT / "tests/stored/names_1.1.0.json").read_text())["gin"]
    earlier = json.loads((PROJECT / "tests/stored/names_1.0.0.json").read_text())["gin"]
    released = (earlier | names).get(type(settings).__name__, {})
    today = json.loads(json.dumps(type(settings)().values()))
    assert {key for key in released if today[key] != released[key]} <= settings.given_


def valve_log(offset):
    """A noisy rule that opens a valve to 82, 50 and 18 at 16, 20 and 24 degrees."""
    rng = np.random.default_rng(0)
    degrees = rng.uniform(15, 25, 2000)
    actions = np.clip(50 - 8 * (degrees - 20) + rng.normal(0, 5, 2000), 0, 100)
    ends = np.arange(2000) % 50 == 49
    return rl.Dataset.from_arrays(
        degrees[:, None] + offset, actions, -np.abs(degrees - 20), timeouts=ends
    )


@pytest.mark.learning
@pytest.mark.parametrize(
    ("agent", "offset"), [(rl.IQL(train_steps=1000), 273.15), (rl.BC(train_steps=2000), 0)]
)
def test_the_plain_classes_learn_a_valve_in_kelvin_or_celsius(agent, offset):
    policy = rl.train(agent, valve_log(offset), "run").policy()
    found = policy(np.float32([[16], [20], [24]]) + offset)
    np.testing.assert_allclose(np.ravel(found), [82, 50, 18], atol=6)


@pytest.mark.slow
@pytest.mark.learning
def test_quick_td3_bc_keeps_q_in_range_on_human_demonstrations():
    dataset = real_file("minari/D4RL/door/human-v2")
    run = rl.train(settings_of("quick/td3_bc.gin"), dataset, "run", n_eval_episodes=0)
    assert max(row["q_mean"] for row in run.metrics) < run.build_agent().value_range()[1]


def test_the_page_of_departures_is_what_the_gin_files_say():
    stale = "Write it again with: python -m benchmarks.departures"
    assert departures.PAGE.read_text() == departures.page(), stale


def test_departures_are_counted_from_the_paper_and_not_from_its_file():
    paper = gin_reader.parse(["brac_dual.gin"])
    changed = gin_reader.parse(["brac_dual.gin"], ["BRACDual.c_iter=1", "BRACDual.alpha=10"])
    assert departures.departures(changed, paper) == {
        "c_iter": (1, 3),
        "actor_learning_rate": (3e-5, 3e-6),
        "normalize_observations": (True, False),
    }


def test_a_section_gives_the_papers_values_once_and_then_every_departure():
    units = {"normalize_observations": (True, False), "reward_tune": ("mean_abs", "none")}
    quick = units | {"critic_layer_norm": (True, False), "actor_layers": ((8, 8), (64,))}
    presets = {"paper.gin": {}, "A()": units, "quick.gin": quick | {"alpha": (2.0, 1.0)}}
    assert departures.section(presets) == [
        "Paper: `normalize_observations=False`, `reward_tune='none'`, `critic_layer_norm=False`, "
        "`alpha=1.0`. *Size:* `actor_layers=(64,)`.\n",
        "- **A()**: `normalize_observations=True`, `reward_tune='mean_abs'`.",
        "- **quick.gin**: normalised, `alpha=2.0`. *Size:* `actor_layers=(8,8)`.",
    ]
