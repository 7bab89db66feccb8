"""Training under limits."""

import dataclasses

import keras
import numpy as np
import pytest

import tf_offrl
from tests.agents import test_contract as contract
from tests.support import set_up, toy_dataset
from tests.tiny_agents import CASES, case
from tf_offrl import Limits
from tf_offrl.config.experiment import Experiment
from tf_offrl.core.batches import TransitionRequest
from tf_offrl.runs.sources import load_data
from tf_offrl.training import budgets

_WITH_CRITICS = """brac_dual brac_primal bear bcq sac td3_bc rebrac iql cql awac discrete_bcq
discrete_iql spibb qgpo fql flow_best_of_n mopo fqf qrdqn_uniform""".split()


def _limited(dataset):
    first = "action" if dataset.action_layout.discrete else "action[0]"
    limits = Limits(never=["reward < -1"], mean={first: 40, "abs(reward)": 5})
    return load_data(Experiment(limits=limits), dataset)


def test_a_transitions_cost_is_discounted_as_its_reward_is_and_stops_at_the_end():
    dataset, costs = toy_dataset(lengths=(3, 3)), np.arange(1.0, 6)[:, None]
    assert dataset.lengths.tolist() == [3, 2]
    found = budgets._summed(dataset, costs, TransitionRequest(1, discount=0.5, n_step=2))
    np.testing.assert_array_equal(found[:, 0], [2, 3.5, 3, 6.5, 5])


def test_a_budget_is_spent_where_it_earns_most_and_a_violation_is_avoided():
    # Each unit earns `worth`, so a budget of 0.3 belongs to the top 30%. Choice 2 earns most.
    rng = np.random.default_rng(0)
    worth, choice = rng.random(6000), rng.integers(0, 3, 6000)
    table = {"obs": worth, "action": choice, "reward": worth * choice, "cost": 1.0 * (choice > 0)}
    layers = {"critic_layers": (16,), "behavior_layers": (4,), "critic_learning_rate": 3e-3}
    run = tf_offrl.train(
        tf_offrl.DiscreteBCQ(train_steps=3000, batch_size=128, **layers),
        table,
        "run",
        columns=tf_offrl.TableColumns(one_step=True),
        limits=Limits(never=["action == 2"], mean={"cost": 0.3}),
    )
    worths = np.linspace(0, 1, 101)
    chosen = run.policy()(worths[:, None])
    assert set(chosen) == {0, 1} and 0.17 < chosen.mean() < 0.33 and worths[chosen == 1].min() > 0.6
    assert run.metrics[-1]["estimated_cost_0"] == pytest.approx(0.26, abs=0.04)
    assert not run.has_diverged(*run.load_agent())


@pytest.mark.slow
@pytest.mark.parametrize("name", _WITH_CRITICS)
def test_every_agent_with_a_critic_trains_under_limits(name, monkeypatch):
    monkeypatch.setattr(budgets, "_WARM_UP", 1)
    settings, dataset, _ = case(name)
    settings = dataclasses.replace(settings, optimizer=keras.optimizers.Adam(epsilon=1e-3))
    setup = set_up(settings, dataset := _limited(dataset), jit_compile=False)
    states = contract.history(setup)
    assert (states[-1]["agent/multipliers/excess"] != 0).all()
    contract.check_resuming_anywhere_is_exact(setup, states)
    if name in ("td3_bc", "fqf"):
        contract.check_two_replicas_agree(
            settings, dataset, states[-1], jit_compile=name == "td3_bc"
        )


@pytest.mark.slow
def test_an_agent_says_which_limits_it_cannot_learn(capsys):
    limits = Limits(never=["action[0] > 99"], mean={"action[0]": 40})
    options = {"limits": limits, "jit_compile": False}
    tf_offrl.train(CASES["bc"][0], toy_dataset(), "clone", **options)
    assert "trains as if there were no Limits" in capsys.readouterr().err
    first = tf_offrl.train(CASES["td3_bc"][0], toy_dataset(), "first", **options)
    assert 'never breaks "never action[0] > 99"' in capsys.readouterr().err
    options = {"init_from": "first", "jit_compile": False, "streaming": True}
    later = tf_offrl.train(first.settings, toy_dataset(), "later", **options)
    assert "multiplier_0" in later.metrics[-1]
