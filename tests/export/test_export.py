import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import tf_offrl as rl
from tests.export.support import caller
from tests.support import close, set_up
from tests.tiny_agents import case
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.evaluation.numpy_policy import LoadedPolicy
from tf_offrl.export import checking, saved_model
from tf_offrl.export.guards import Guarded
from tf_offrl.export.probes import probe_observations

WITH_TENSORFLOW_ALONE = """
import sys
sys.modules["tf_offrl"] = None
import tensorflow as tf
serve = tf.saved_model.load("policy").signatures["serving_default"]
print(serve(observation=tf.constant([[1.0, 0.0, 3.0]]))["action"].numpy().item())
"""


def test_a_saved_model_needs_only_tensorflow(cli, bc_run, tmp_path):
    command = [
        "export_policy",
        f"--root_dir={bc_run.root_dir}",
        "--checkpoint=20",
        "--output=policy",
    ]
    cli(*command)
    printed = subprocess.run(
        [sys.executable, "-c", WITH_TENSORFLOW_ALONE], capture_output=True, check=True
    )
    close(float(printed.stdout), bc_run.policy(20)([1, 0, 3]))
    assert json.loads((tmp_path / "policy/policy.json").read_text())["action"]["high"] == [2]
    assert "--overwrite" in cli(*command, status=2).err


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_a_random_policy_takes_its_noise_as_an_input(cli, bc_run, kind):
    flags = (f"--root_dir={bc_run.root_dir}", f"--format={kind}", "--output=policy")
    assert "noise: float32 [batch, 1]" in cli("export_policy", *flags, "--policy=sample").err
    seen, noise = np.float32([[1, 0, 3]] * 3), np.float32([[-1], [0], [2]])
    actions = caller(kind, "policy")(observation=seen, noise=noise)["action"]
    policy = bc_run.policy(policy="sample")
    close(actions, policy(seen, noise=noise), 1e-4)
    close(actions[1], bc_run.policy()(seen[1]), 1e-4)
    assert actions[0] < actions[1] < actions[2]
    with pytest.raises(rl.InputError, match="must be 1 finite numbers"):
        policy(seen, noise=np.zeros((3, 2)))


def test_a_folder_that_is_not_an_export_is_never_replaced(cli, bc_run):
    assert (
        "not an earlier export"
        in cli(
            "export_policy",
            f"--root_dir={bc_run.root_dir}",
            f"--output={bc_run.root_dir}",
            "--overwrite",
            status=2,
        ).err
    )


def test_an_export_that_acts_differently_is_not_kept(cli, bc_run, tmp_path, monkeypatch):
    def with_an_offset(*arguments, reload=saved_model.reload):
        step = reload(*arguments).calls[0]
        return checking.Reloaded(
            [lambda *given: (f := step(*given)) | {"action": f["action"] + 0.01}]
        )

    monkeypatch.setattr(saved_model, "reload", with_an_offset)
    assert (
        "not kept"
        in cli("export_policy", f"--root_dir={bc_run.root_dir}", "--output=policy", status=1).err
    )
    assert list(tmp_path.iterdir()) == []


def test_a_random_policy_counts_its_calls_but_step_is_repeatable(bc_run, tmp_path):
    actor = UserPolicy(bc_run.load_agent()[0], bc_run.task, "sample")
    saved_model.save(Guarded(actor), tmp_path / "policy")
    loaded, seen = tf.saved_model.load(str(tmp_path / "policy")), tf.zeros((1, 3))
    assert (
        len(
            {
                float(loaded.signatures["serving_default"](observation=seen)["action"][0, 0])
                for _ in range(3)
            }
        )
        == 3
    )
    assert (
        len({float(loaded.step(seen, {}, seed)[0][0, 0]) for seed in ([1, 2], [1, 2], [1, 3])}) == 2
    )


def test_a_stateful_planner_keeps_step_with_the_checkpoint(tmp_path):
    setup = set_up(*case("diffuser_goal")[:2])
    actor = UserPolicy(setup.agent, setup.task)
    saved_model.save(Guarded(actor), tmp_path / "policy")
    loaded, policy = tf.saved_model.load(str(tmp_path / "policy")), LoadedPolicy(actor)
    assert set(loaded.signatures) == {"serving_default", "initial_state", "step"}
    seen, state = (
        dict(
            zip(
                ("desired_goal", "observation"),
                probe_observations(setup.task, 2),
                strict=True,
            )
        ),
        loaded.initial_state(2),
    )
    for step in range(5):
        action, state = loaded.step(seen, state, [0, step])
        close(action, policy(seen), 1e-3)
    with pytest.raises(rl.InputError, match="Call reset"):
        policy({key: rows[0] for key, rows in seen.items()})
