import numpy as np
import pytest

import tf_offrl as rl
from tests.gpu_checks import n_outside_xla
from tests.support import set_up, toy_dataset
from tests.tiny_agents import tiny
from tf_offrl.training.strategies import make_strategy


@pytest.mark.slow
def test_two_compiled_replicas_match_one_device():
    settings = tiny(rl.BRACDual, warm_start_steps=0, value_penalty=True, c_iter=2, train_steps=20)
    single = set_up(settings, toy_dataset()).train().learner
    mirrored = (
        set_up(settings, toy_dataset(), strategy=make_strategy("mirrored", jit_compile=True))
        .train()
        .learner
    )
    expected = single.snapshot()
    for name, value in mirrored.snapshot().items():
        np.testing.assert_allclose(value, expected[name], atol=1e-5, err_msg=name)
    assert mirrored.take_metrics()["critic_loss"] == pytest.approx(
        single.take_metrics()["critic_loss"], 1e-4
    )


def test_a_batch_that_replicas_cannot_share_is_refused():
    with pytest.raises(rl.InputError, match="shared evenly by 2"):
        set_up(
            tiny(rl.BC, batch_size=7),
            toy_dataset(),
            strategy=make_strategy("mirrored", jit_compile=True),
        )


def test_metrics_average_only_the_updates_that_report_them():
    setup = set_up(tiny(rl.TD3BC), toy_dataset(), jit_compile=False)
    start, each = (
        setup.learner.snapshot(),
        [setup.train(step).learner.take_metrics() for step in range(1, 5)],
    )
    setup.learner.restore(start)
    together = setup.train(4).learner.take_metrics()
    assert ["actor_loss" in row for row in each] == [False, True, False, True]
    for name in ("actor_loss", "critic_loss"):
        assert together[name] == pytest.approx(np.mean([row[name] for row in each if name in row]))


def test_a_mirrored_update_is_nearly_all_compiled():
    strategy = make_strategy("mirrored", jit_compile=True)
    steps = set_up(rl.TD3BC(), toy_dataset(), strategy=strategy).learner.current().steps
    assert max(map(n_outside_xla, steps)) <= 150
