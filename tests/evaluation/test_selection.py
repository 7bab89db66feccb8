import json

import numpy as np
import pytest

import tf_offrl as rl
from tests.support import close
from tf_offrl.evaluation.off_policy.estimates import Candidate, Estimate, estimate_values
from tf_offrl.evaluation.off_policy.settings import FQE
from tf_offrl.evaluation.statistics import interquartile_mean, regret, spearman
from tf_offrl.workflows.select_policy import _verdict

SMALL = {"critic_layers": (32,), "n_members": 2, "train_steps": 3000, "critic_learning_rate": 3e-3}


def rule(choose):
    return Candidate(lambda observations, draw: choose(observations[:, 0]).astype("i4"), False)


@pytest.mark.learning
def test_two_states():
    # (A, 0) pays 1 and stays. (A, 1) leads to B. (B, 0) pays 2 and returns. (B, 1) pays 5 and ends.
    states, actions, following = np.tile([[0.0, 0, 1, 0, 1], [0, 1, 0, 1, 1], [0, 1, 0, 1, 0]], 300)
    rewards, terminals = np.tile([[1, 0, 2, 0, 5], [0, 0, 0, 0, 1]], 300)
    dataset = rl.Dataset.from_arrays(
        states, actions.astype(int), rewards, terminals, None, following
    )
    coin = Candidate(
        lambda rows, draw: np.random.default_rng(draw).integers(0, 2, len(rows), "i4"), True
    )
    candidates = [rule(lambda s: 0 * s), rule(lambda s: 0 * s + 1), rule(lambda s: 1 - s), coin]
    estimates, log = estimate_values(dataset, candidates, FQE(discount=0.9, **SMALL))
    np.testing.assert_allclose(
        [e.values.mean() for e in estimates], [10, 4.5, 9.473684, 5.971223], rtol=0.03
    )
    close(log.values, 1 + 2 * 0.81 + 5 * 0.9**4)
    assert [e.warnings for e in estimates] == [[]] * 4


@pytest.mark.learning
@pytest.mark.parametrize(
    ("ending", "value"), [("truncated", 100), ("terminated", 63.396766), ("horizon", 63.396766)]
)
def test_episode_ends(ending, value):
    step = np.tile(np.arange(100.0), 5)
    counts = ending == "terminated"
    dataset = rl.Dataset.from_arrays(
        step * counts,
        np.zeros(500, int),
        np.ones(500),
        (step == 99) & counts,
        step == 99,
        (step + 1) * counts,
    )
    settings = FQE(
        **SMALL | {"train_steps": 6000},
        update_rate=0.2,
        horizon=100 if ending == "horizon" else None,
    )
    (estimate,), log = estimate_values(dataset, [rule(lambda s: 0 * s)], settings)
    np.testing.assert_allclose([estimate.values.mean(), log.values.mean()], value, rtol=0.04)


def test_unsupported_unsettled_and_broken_candidates():
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, 600)
    dataset = rl.Dataset.from_arrays(
        states, states + rng.normal(0, 0.05, 600), np.ones(600), None, np.arange(600) % 20 == 19
    )
    candidates = [
        Candidate(lambda rows, draw, sign=sign: sign * rows, False) for sign in (1, -1, np.nan)
    ]
    (faithful, contrary, broken), _ = estimate_values(
        dataset, candidates, FQE(**SMALL | {"train_steps": 20, "critic_learning_rate": 0.03})
    )
    assert [warning.partition(":")[0] for warning in faithful.warnings] == [
        "diverging",
        "unsettled",
    ]
    assert contrary.warnings[-1].startswith("unsupported") and np.isnan(broken.values).all()


def test_the_verdict_rests_on_paired_members():
    def verdict(*members):
        *ranked, log = [Estimate(np.array(values, float), []) for values in members]
        return " ".join(_verdict([({}, estimate) for estimate in ranked], log))

    assert "Cannot tell" not in verdict([2, 12], [1, 11], [0, 10])
    assert "Cannot tell rank 1 from rank 2" in verdict([2, 12], [3, 10], [0, 0])
    assert "Cannot tell whether rank 1 beats" in verdict([2, 12], [3, 10])
    assert "worse than the logging policy" in verdict([2, 12], [3, 13])


def test_the_command_ranks_every_checkpoint(cli, bc_run, tmp_path):
    printed = cli(
        "select_policy",
        f"--root_dir={bc_run.root_dir}",
        "--json",
        "--plot=ranks.png",
        "--gin_bindings=FQE.train_steps=20",
    )
    rows = json.loads(printed.out)
    assert sorted(row["step"] for row in rows) == [10, 20, 30] and (tmp_path / "ranks.png").exists()
    assert [row["estimate"] for row in rows] == sorted(
        (row["estimate"] for row in rows), reverse=True
    )
    assert (
        all(row["low"] <= row["estimate"] <= row["high"] for row in rows)
        and "Cannot tell" in printed.err
    )


def test_judging_a_ranking():
    truths, estimates = [10, 20, 30, 40, 50], [1, 3, 5, 4, 2]
    close(spearman(estimates, truths), 0.3)
    assert [regret(estimates, truths, k) for k in (1, 2, 3, 4)] == [20, 10, 10, 0]
    assert np.isnan(spearman([1] * 5, truths))


def test_interquartile_mean():
    mean, low, high = interquartile_mean([[10, 20, 30, 100], [40, 50, 60, 70]])
    assert mean == 45 and abs(low - 30) <= 2.5 and abs(high - 70) <= 2.5
