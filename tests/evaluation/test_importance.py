import itertools

import numpy as np
import pandas
import pytest

from tests.support import close, real_file
from tf_offrl.evaluation.off_policy import importance
from tf_offrl.evaluation.off_policy.importance import ImportanceWeights
from tf_offrl.evaluation.off_policy.intervals import Interval

# Each step is (ratio, reward, Q, V), and each episode terminates.
THREE = [[(2, 1, 2, 2.5), (0.5, 2, 1, 1.5)], [(0.5, 0, 3, 2.5), (3, 4, 3, 2)], [(1.5, 3, 2, 2.5)]]


def weighted(episodes, discount=0.9):
    lengths = np.array([len(episode) for episode in episodes])
    ratios, rewards, q, v = np.concatenate(episodes).T
    following, ends = np.roll(v, -1), lengths.cumsum()
    following[ends - 1] = 0
    with np.errstate(divide="ignore"):
        logs = np.log(ratios)
    errors = rewards + discount * following - q
    return ImportanceWeights(lengths, logs, rewards, v[ends - lengths], errors, discount)


def test_three_episodes():
    found = weighted(THREE)
    close(list(found.estimates().values()), [4.233333, 3.175, 4.566667, 3.425, 3.783333, 3.4625])
    close(found.bootstrapped(np.ones((1, 3))), [3.4625])


def test_a_redraw_is_normalised_anew():
    twice_the_first = weighted([THREE[0], THREE[0], THREE[2]]).estimates()["wdr"]
    close(weighted(THREE).bootstrapped(np.array([[2, 0, 1]])), [twice_the_first])


def test_without_a_critic_or_without_ratios():
    blind = weighted([[(ratio, r, 0, 0) for ratio, r, _, _ in each] for each in THREE]).estimates()
    close(blind["dr"], blind["pdis"])
    even = weighted([[(1, *rest) for _, *rest in each] for each in THREE]).estimates()
    close([even[name] for name in ("is", "wis", "pdis", "wpdis")], (2.8 + 3.6 + 3) / 3)


def test_no_bias():
    moves = {(0, 0): (1, 0), (0, 1): (0, 1), (1, 0): (2, 0), (1, 1): (5, None)}
    pi, q, episodes = np.array([0.2, 0.8]), np.array([[3, -1], [0.5, 7]]), []
    for actions in itertools.product([0, 1], repeat=3):  # Equally likely under a uniform logger.
        state, steps = 0, []
        for action in actions:
            if state is not None:
                reward, following = moves[state, action]
                steps.append((2 * pi[action], reward, q[state, action], q[state] @ pi))
                state = following
        episodes.append(steps)
    found = weighted(episodes).estimates()
    close([found["is"], found["pdis"], found["dr"]], 4.00664)


def test_a_bandit():
    found = weighted(
        [[(w, r, 0.5, 0.6)] for w, r in zip((2, 0.5, 0, 4), (1, 0, 1, 1), strict=True)]
    )
    estimates = [found.estimates()[name] for name in ("is", "wis", "dr", "wdr")]
    close(estimates, [1.5, 0.923077, 1.2875, 1.023077])


def test_with_no_match_only_the_critic_is_left():
    found = weighted([[(0, 1, 0.5, 0.6)]] * 3)
    assert np.isnan(found.estimates()["wis"])
    close(found.estimates()["wdr"], 0.6)


def test_a_rare_reward_that_the_matches_lack_still_widens_the_interval():
    found = weighted([[(20.0 * (n < 50), n > 990, 0, 0)] for n in range(1000)])
    assert (
        found.bootstrapped(importance.bootstrap_counts(1000, 50, np.random.default_rng(0))).std()
        == 0
    )
    close(found.pooled_error(), np.sqrt(0.009 * 19 / 1000))


def test_bounds():
    terms = np.repeat([0.0, 1.0], 50)
    close(list(importance.lower_bounds(terms, 1).values()), [0.377613, 0.276562, 0.416562])
    means = importance.bootstrap_counts(100, 2000, np.random.default_rng(0)) @ terms / 100
    assert np.percentile(means, 5) == pytest.approx(0.42, abs=0.011)


def test_a_real_log():
    columns = pandas.read_csv(real_file("open_bandit/bts_men.csv"))
    ratios = 1 / 34 / columns["propensity_score"]
    found = weighted([[(w, r, 0, 0)] for w, r in zip(ratios, columns["click"], strict=True)])
    assert [round(found.estimates()[name], 6) for name in ("is", "wis")] == [0.003009, 0.003189]


def one_ratio(episodes, discount):
    found = weighted(episodes, discount)
    _, rewards, q, v = np.concatenate(episodes).T
    following = np.roll(v, -1)
    following[found.lengths.cumsum() - 1] = 0
    values = found.one_ratio_terms(found.first_values, rewards + discount * following - q)
    return values, values - found.returns


def test_one_ratio_a_step():
    values, gains = one_ratio(THREE, 0.9)
    close([*values, *gains], [3.65, 4.6, 4, 0.85, 1, 1])
    close(Interval.of_blocks(gains, np.ones(3)).std, 0.05)


@pytest.mark.parametrize(("is_true", "gain"), [(False, 0.5), (True, -0.5)])
def test_one_ratio_needs_a_sound_critic_where_the_policy_shifts_the_states(is_true, gain):
    # A first action of 1 pays 1, and then -2 whatever follows. The policy always takes 1.
    episodes = [
        [(2 * a, a, -a * is_true, -1 * is_true), (2 * b, -2 * a, *[-2 * a * is_true] * 2)]
        for a, b in itertools.product([0, 1], repeat=2)
    ]
    close(one_ratio(episodes, 1.0)[1].mean(), gain)


def test_intervals():
    single = Interval.around(1, 0.5, df=4)
    close([single.low, single.high], [1 - 1.388223, 1 + 1.388223])
    assert Interval.around(1, 0.5, 4, n_compared=10).low < single.low
    both = Interval(1, -2, 4, 3).plus_error_of(Interval(9, 5, 13, 4))
    assert both == Interval(1, -4, 6, 5) and both.union(single.widened(9)).high > 11
