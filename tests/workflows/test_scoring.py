import os
import signal
import threading

import pytest

import tf_offrl
from tf_offrl.evaluation.rollouts import Evaluator
from tf_offrl.workflows.train import scorer

SETTINGS = tf_offrl.BC(train_steps=40, actor_layers=(8,), actor_learning_rate=0.05)


def scores(root_dir):
    options = {"eval_freq": 10, "save_freq": 25, "n_eval_episodes": 1, "jit_compile": False}
    return tf_offrl.train(SETTINGS, "example/pendulum", root_dir, **options).evaluations


@pytest.fixture(scope="module")
def in_the_foreground(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "tf_offrl.workflows.train.run_setup._agent_to_evaluate", lambda _, one, __: one.agent
        )
        rows = scores(tmp_path_factory.mktemp("foreground"))
    assert len({row["return_mean"] for row in rows}) == 4
    return rows


@pytest.fixture
def in_the_background(monkeypatch):
    """Calls the function given, before each evaluation outside the main thread."""
    evaluate = Evaluator.evaluate
    monkeypatch.setattr(scorer, "_MOST_SECONDS_ASIDE", 1e9)

    def watch(react):
        def watched(self, label, step, after_step):
            if threading.current_thread() is not threading.main_thread():
                react(step)
            return evaluate(self, label, step, after_step)

        monkeypatch.setattr(Evaluator, "evaluate", watched)

    return watch


def test_scores_do_not_depend_on_the_thread(in_the_foreground, in_the_background):
    steps = []
    in_the_background(steps.append)
    assert scores("run") == in_the_foreground and steps == [20, 30, 40]


def test_an_environment_bound_to_the_main_thread_still_works(in_the_foreground, in_the_background):
    in_the_background(lambda step: signal.signal(signal.SIGUSR1, signal.SIG_DFL))
    assert scores("run") == in_the_foreground


def test_a_signal_loses_no_evaluation(in_the_foreground, in_the_background):
    in_the_background(lambda step: step == 20 and os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt, match="which is saved"):
        scores("run")
    assert scores("run") == in_the_foreground
