import functools

import numpy as np
import pytest

import tf_offrl
from tests.support import close, set_all, set_up, toy_dataset
from tf_offrl.base.errors import TrainingError
from tf_offrl.training import together

# Its actor moves on every second update, so the loop has a cycle.
SETTINGS = tf_offrl.TD3BC(train_steps=12, batch_size=8, actor_layers=(4,), critic_layers=(4,))


def in_one_loop(works):
    together.run_together([together.Member(work, lambda: None) for work in works])


@pytest.mark.parametrize("streamed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_seeds_in_one_loop_learn_what_they_would_alone(streamed, monkeypatch):
    make = functools.partial(set_up, SETTINGS, toy_dataset(), streamed=streamed)
    alone = [make(seed=seed).train() for seed in (0, 1)]
    joined = [make(seed=0), make(seed=1).train(5)]  # The second is as if resumed.
    calls, advance = [], together._advance

    def noting(requests, stop, programs):
        calls.append((len(requests), stop))
        advance(requests, stop, programs)

    monkeypatch.setattr(together, "_advance", noting)
    in_one_loop([joined[0].train, lambda: joined[1].train(8).train()])
    assert calls == [(1, 5), (2, 8), (2, 12)]
    for expected, found in zip(alone, joined, strict=True):
        values = found.learner.snapshot()
        for name, value in expected.learner.snapshot().items():
            close(values[name], value, 1e-6)
        assert found.learner.take_metrics() == pytest.approx(expected.learner.take_metrics())


def test_a_seed_that_diverges_stops_no_other():
    settings = tf_offrl.BC(train_steps=6, batch_size=8, actor_layers=(4,))
    broken, sound = (set_up(settings, toy_dataset(), seed=seed) for seed in (0, 1))
    set_all(broken.agent.actor, np.nan)
    errors = []

    def train_broken():
        with pytest.raises(TrainingError) as caught:
            broken.train()
        errors.append(str(caught.value))

    in_one_loop([train_broken, sound.train])
    assert "stopped being finite at step 1" in errors[0]
    assert sound.learner.step == 6 and np.isfinite([*sound.learner.take_metrics().values()]).all()
