"""Known answers, and the rates of verdicts in simulated trials."""

import numpy as np
import pytest

from tests.support import close
from tf_offrl.trials import serve
from tf_offrl.trials import statistics as st


def first_verdicts(outcomes, arms, shares, planned, sigma=1.0, may_be_better=True):
    """Each trial's verdict, and when it came, if it is judged after every unit."""
    surprises = outcomes - st.forecasts(outcomes, 0.0)
    share = float(np.max(shares))
    looks = st.look(surprises, arms, shares, planned=planned, sigma=sigma, share=share)
    verdicts = looks.verdicts(may_be_better)
    ends = (verdicts != st.GO_ON).argmax(axis=-1)
    return np.take_along_axis(verdicts, ends[..., None], -1)[..., 0], ends + 1


def test_arms_by_hash():
    assert [serve.assign("demo", str(i), 0.5) for i in range(10)] == [0, 1, 0, 1, 1, 0, 1, 0, 0, 1]
    assert sum(serve.assign("demo", str(i), 0.1) for i in range(10_000)) == 986
    assert {serve.unit_name(each) for each in (7, 7.0, " 7", np.int64(7), ("7",))} == {"7"}


def test_boundary_sums_and_plans():
    close(st.coin_variance(np.array([0.1, 0.9, 0.5])), [0.182048, 0.182048, 0.25])
    close(st.boundary(800, 100, 0.025), 85.847657)
    outcomes, arms = np.array([3.0, 1, 4, 2]), np.array([1, 0, 1, 0])
    close(forecast := st.forecasts(outcomes, 2), [2, 2.333333, 2, 2.4])
    close(np.array(st.sums(outcomes - forecast, arms, 0.5))[:, -1], [9.466667, 27.751111])
    close(np.array(st.sums(outcomes - forecast, arms, 0.1))[:, -1], [31.925926, 502.392318])
    plans = [(0.25, 1, 0.5), (0.025, 0.413, 0.5), (0.25, 1, 0.1), (9, 1, 0.5)]
    assert [st.planned_units(*plan) for plan in plans] == [618, 10_386, 3_472, 20]


def test_verdicts():
    def first(surprises, arms):
        looks = st.look(surprises, arms, 0.5, planned=100, sigma=1, share=0.5)
        end = (looks.verdicts() != st.GO_ON).argmax()
        return looks.verdicts()[end], end + 1, looks.low[[19, 49, 99]]

    arms = np.arange(1, 101) % 2
    *verdict, lows = first(2.0 * arms - 1, arms)
    assert verdict == ["better", 20]
    close(lows, [0.479023, 1.071696, 1.551719])
    assert first(1 - 2.0 * arms, arms)[:2] == ("harm", 8)
    assert first(0.0 * arms, arms)[:2] == ("cannot_tell", 100)
    assert first(0.0 * arms, np.ones(100))[:2] == ("broken", 46)


def test_propensities_make_both_arms_one_policy():
    belief, found = 0.5, []
    for chances in zip((0.1, 0.1, 0.9), (1, 1, 0), strict=True):
        propensity, belief = serve.mix_arms(belief, *chances)
        found.append(propensity)
    close(found, [0.55, 0.918182, 0.00891089])
    value = 0
    for actions in np.ndindex(2, 2, 2):  # The incumbent takes 0, and the candidate 1 at 90%.
        belief, weight = 0.5, 1
        for action in actions:
            propensity, belief = serve.mix_arms(belief, 0.9 if action else 0.1, 1 - action)
            weight *= 0.5 / propensity
        chance = 0.5 * np.prod(np.where(actions, 0.9, 0.1)) + 0.5 * (not any(actions))
        value += chance * weight * sum(actions)
    close(value, 1.5)


def test_bets_and_rare_costs():
    assert st.wins_bets(np.ones(20), -1).argmax() + 1 == 14
    close([st.rare_mean_bound(mean, 600, 4) for mean in (0, 0.02)], [0.0245171, 0.0690773])
    assert st.rare_mean_bound(1 - 1e-9, 600) == st.rare_mean_bound(0, 0) == 1


SHAPE = (4000, 500)
PLACEBOS = {
    "normal": (0.5, lambda rng, arms: rng.normal(size=SHAPE)),
    "cauchy": (0.5, lambda rng, arms: rng.standard_cauchy(SHAPE)),
    "lognormal": (0.5, lambda rng, arms: rng.lognormal(0, 1.5, SHAPE)),
    "rare event": (0.5, lambda rng, arms: 10.0 * (rng.random(SHAPE) < 0.01)),
    "drift": (0.5, lambda rng, arms: rng.normal(size=SHAPE) + rng.normal(0, 0.2, SHAPE).cumsum(1)),
    # Each of these two defeats one of the variance's sums.
    "skewed losses": (0.1, lambda rng, arms: -rng.lognormal(0, 1.5, SHAPE)),
    "noisier candidate": (0.1, lambda rng, arms: rng.normal(size=SHAPE) * (1 + 2 * arms)),
    "trend and ramp": (
        np.repeat([0.1, 0.5], 250),
        lambda rng, arms: rng.normal(size=SHAPE) + np.linspace(0, 4, 500),
    ),
}


@pytest.mark.parametrize("name", PLACEBOS)
def test_placebos_judged_after_every_unit_are_rarely_better(name):
    rng, (shares, outcomes) = np.random.default_rng(0), PLACEBOS[name]
    arms = rng.random(SHAPE) < shares
    verdicts, _ = first_verdicts(outcomes(rng, arms), arms, shares, 500)
    print(name, np.mean(verdicts == "better"))
    assert np.mean(verdicts == "better") <= 0.025


def test_the_planned_gain_is_found_in_four_trials_of_five_and_harm_is_stopped_early():
    rng = np.random.default_rng(1)
    arms, noise = rng.random((2000, 618)) < 0.5, rng.normal(size=(2000, 618))
    verdicts, _ = first_verdicts(noise + 0.25 * arms, arms, 0.5, 618)
    print(np.mean(verdicts == "better"))
    assert 0.76 <= np.mean(verdicts == "better") <= 0.83
    verdicts, ends = first_verdicts(noise - arms, arms, 0.5, 618)
    assert np.mean(verdicts == "harm") > 0.99 and ends.mean() < 50


def test_a_declared_range_catches_a_rare_disaster():
    rng = np.random.default_rng(2)
    arms = rng.random((500, 500)) < 0.5
    outcomes = rng.normal(size=arms.shape) + arms * (0.3 - 150 * (rng.random(arms.shape) < 0.002))
    assert np.mean(first_verdicts(outcomes, arms, 0.5, 500)[0] == "better") > 0.4
    wins = st.wins_within(outcomes, st.forecasts(outcomes, 0), arms, 0.5, (-155, 5))
    assert np.mean(first_verdicts(outcomes, arms, 0.5, 500, 1, wins)[0] == "better") <= 0.025


def blocks_of(rewards, block, wash_out):
    return rewards.reshape(len(rewards), -1, block)[..., wash_out:].mean(axis=-1)


@pytest.mark.parametrize(("block", "wash_out"), [(20, 0), (60, 30)])
def test_a_wash_out_or_the_carry_over_check_exposes_borrowing(block, wash_out):
    """The candidate earns 1 at once, and pays it back with a time constant of 10."""
    rng = np.random.default_rng(3)
    arms = rng.random((200, 120)) < 0.5
    on, debt = np.repeat(arms, block, axis=1), np.zeros(200)
    rewards = rng.normal(size=on.shape)
    for t in range(on.shape[1]):
        rewards[:, t] += on[:, t] - debt
        debt += (on[:, t] - debt) / 10
    outcomes = blocks_of(rewards, block, wash_out)
    are_better = first_verdicts(outcomes, arms, 0.5, 120, outcomes.std())[0] == "better"
    trials = zip(outcomes, st.forecasts(outcomes, 0), arms, strict=True)
    fires = np.array([st.carry_over(*trial, 0.5) < -1.96 for trial in trials])
    if wash_out:
        assert are_better.mean() <= 0.04 and fires.mean() < 0.1
    else:
        assert are_better.mean() > 0.9 and fires.mean() > 0.9


def test_a_wash_out_hides_the_wind_up_of_an_idle_controller():
    """The candidate holds the level a little low, and meanwhile the PI's integral grows."""
    rng = np.random.default_rng(4)
    arms = rng.random((200, 120)) < 0.5
    on, (level, integral) = np.repeat(arms, 60, axis=1), np.zeros((2, 200))
    rewards = np.zeros(on.shape)
    for t in range(on.shape[1]):
        integral -= 0.1 * level
        valve = np.where(on[:, t], -0.15 - level, integral - level)
        level += 0.3 * (valve - level) + rng.normal(0, 0.02, 200)
        rewards[:, t] = -(level**2)
    for wash_out, (least, most) in ((0, (0.3, 1)), (30, (0, 0))):
        outcomes = blocks_of(rewards, 60, wash_out)
        verdicts, _ = first_verdicts(outcomes, arms, 0.5, 120, outcomes.std())
        assert least <= np.mean(verdicts == "better") <= most
