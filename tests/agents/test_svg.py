import numpy as np
import pytest
import tensorflow as tf

import tf_offrl as rl
from benchmarks.testbed import gains, plants
from tests.support import close
from tf_offrl.agents.svg.through_time import _outliers_clipped, unrolled


def test_the_way_back_gives_the_ordinary_gradient():
    rng = np.random.default_rng(0)
    first, inputs, kernel = (
        tf.constant(0.3 * rng.normal(size=shape), tf.float32)
        for shape in ((2, 1, 3, 2), (4, 2, 1, 3, 2), (2, 2))
    )

    def step(state, given, weights):
        following = tf.tanh(state @ weights[0] + given[0])
        return following, tf.square(following)

    with tf.GradientTape(persistent=True) as tape:
        tape.watch([first, kernel])
        ours = tf.reduce_mean(unrolled(step, first, (inputs,), [kernel], 2) ** 2)
        state, trace = first, []
        for given in tf.unstack(inputs):
            following, output = step(state, (given,), [kernel])
            trace.append(tf.concat([state, output], axis=-1))
            state = following
        plain = tf.reduce_mean(tf.stack(trace) ** 2)
    for found, expected in zip(
        *(tape.gradient(x, [first, kernel]) for x in (ours, plain)), strict=True
    ):
        close(found, expected)


def test_one_exploding_gradient_is_clipped_and_the_rest_are_left():
    gradients = np.ones((2, 1, 10, 1), "f4")
    gradients[0, 0, 0] = 1e6
    clipped = _outliers_clipped(tf.constant(gradients), 4.0).numpy().ravel()
    assert 4 < clipped[0] < 9 and (clipped[1:] == 1).all()


def trained(kind, tmp_path, settings, **options):
    plants.write_log(kind, tmp_path / "log.csv", seed=0)
    columns = rl.TableColumns(
        observation=kind.observation, action=kind.action, reward_formula=kind.formula
    )
    return rl.train(settings, tmp_path / "log.csv", tmp_path / "run", columns=columns, **options)


@pytest.mark.slow
def test_it_keeps_a_limit_with_a_switch_and_the_judge_agrees(tmp_path):
    limits = rl.Limits(never=["next.tank > 78"], mean={"booster == 'on'": 20})
    settings = rl.SVG(frame_stack=3, stack_actions=True)
    run = trained(plants.HeatedTank, tmp_path, settings, limits=limits, holdout=0.3)
    ours, theirs = (
        plants.play_to_score(plants.HeatedTank, act) for act in (gains.acting(run.policy()), None)
    )
    gain = (ours.values("reward", False) - theirs.values("reward", False)).mean()
    assert gain > 15 and ours.columns["tank"].max() < 78
    assert (ours.columns["booster"] == "on").sum(axis=0).mean() < 20
    row, hot = rl.estimate([run, lambda rows: {"set_point": 84, "booster": "off"}])
    assert row["verdict"] == "better" and row["gain_low"] < gain < row["gain_high"]
    assert [each["verdict"] for each in row["limits"]] == ["estimated"] * 2
    assert hot["set_aside"] and hot["limits"][0]["verdict"] == "broken"


@pytest.mark.slow
def test_it_does_not_skimp_on_upkeep_that_pays_long_after_a_stretch(tmp_path):
    run = trained(plants.Mill, tmp_path, rl.SVG(horizon=40))
    played = plants.play_to_score(plants.Mill, gains.acting(run.policy()))
    assert played.columns["upkeep"].mean() > 0.35 and played.columns["reward"].mean() > 0.15
