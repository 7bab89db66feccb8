import json
import subprocess
import sys

import pytest
from PIL import Image

import tf_offrl as rl
from tests.support import PROJECT, needs_tf_agents
from tf_offrl.cli.main import COMMANDS

BC = "--gin_file=gin_configs/quick/bc.gin"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian_offline"], "Did you mean train_offline?"),
        (["train_offline"], "No agent was chosen"),
        (["train_offline", BC, "--datset=x"], "Did you mean --dataset?"),
        (["train_offline", BC, "--seed=x"], "--seed"),
        (["train_offline", BC, "stray"], "Unexpected argument"),
        (
            ["train_offline", "--gin_file=gin_configs/baer.gin"],
            "Did you mean gin_configs/bear.gin?",
        ),
        (["train_offline", "--gin_file=bc.gin"], "No dataset was given"),
        (["train_offline", BC, "--dataset=nowhere.h5"], "nowhere.h5 does not exist"),
        (["train_offline", BC, "--dataset=example/pendlum"], "Did you mean example/pendulum?"),
        (["train_offline", BC, "--env_name=CartPole-v1"], "observations of CartPole-v1"),
        (["train_offline", BC, "--env_name=Pendulm-v1"], "Cannot make the environment"),
        (["train_offline", BC, "--n_train=5"], "the shortest episode has 200"),
        (["train_offline", BC, "--gin_bindings=TableColumns.reward='r'"], "names 'r'"),
        (
            ["train_offline", "--gin_file=bear.gin", "--dataset=example/cartpole"],
            "BEAR needs continuous actions",
        ),
        (
            ["train_offline", "--gin_file=fqf.gin", "--dataset=example/pendulum"],
            "FQF needs discrete actions",
        ),
        (["evaluate"], "--root_dir is required"),
        (["evaluate", "--root_dir=."], "no run.json"),
        (["collect_data", "--dataset_id=noversion"], "is not a Minari id"),
        (["inspect_data", "--dataset=."], "not in a known format"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_leaves_no_run(cli, tmp_path, arguments, message):
    printed = cli(*arguments, status=2)
    assert (
        message in printed.err.splitlines()[-1]
        and printed.err.count("Error") == 1
        and not printed.out
    )
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_help_and_inspect_data_do_not_wait_for_tensorflow():
    program = (
        "import sys; from tf_offrl.cli.main import COMMANDS, run\n"
        "assert not any(run([name, '--help']) for name in COMMANDS)\n"
        "assert run(['inspect_data', '--dataset=example/pendulum']) == 0\n"
        "assert 'tensorflow' not in sys.modules"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    assert {path.stem for path in PROJECT.glob("run/*.py")} == set(COMMANDS)


def test_inspect_and_convert(cli, tmp_path):
    summary = json.loads(
        cli("inspect_data", "--dataset=example/cartpole", "--json", "--plot=data.png").out
    )
    assert (summary["transitions"], summary["observation_shape"], summary["discrete"]) == (
        60_000,
        [4],
        True,
    )
    assert Image.open(tmp_path / "data.png").width > 1000
    (tmp_path / "log.csv").write_text("obs,action,reward\n1,up,1\n2,down,2\n3,up,3\n")
    cli("convert_data", "--dataset=log.csv", "--dataset_id=tests/converted-v0")
    assert (
        rl.load_dataset("tests/converted-v0").fingerprint == rl.load_dataset("log.csv").fingerprint
    )


def test_evaluate_repeats_trainings_own_rows(cli, bc_run):
    rows = json.loads(
        cli("evaluate", f"--root_dir={bc_run.root_dir}", "--checkpoint=all", "--json").out
    )
    assert [row["step"] for row in rows] == [10, 20, 30] and rows[1:] == bc_run.evaluations
    assert (
        "It has: 10, 20, 30"
        in cli("evaluate", f"--root_dir={bc_run.root_dir}", "--checkpoint=5", status=2).err
    )


@needs_tf_agents  # For its pygame.
def test_video(cli, bc_run):
    cli("evaluate", f"--root_dir={bc_run.root_dir}", "--video", "--n_eval_episodes=1")
    assert Image.open(bc_run.root_dir / "evaluation/main_30.gif").n_frames > 100


def test_evaluate_draws_a_sweep_and_a_distribution(cli, tmp_path):
    cli(
        "train_offline",
        "--gin_file=quick/qrdqn.gin",
        "--root_dir=run",
        "--total_train_steps=5",
        "--n_eval_episodes=0",
    )
    cli(
        "evaluate",
        "--root_dir=run",
        "--policy=cvar(0.1)",
        "--policy=cvar(level=0.5)",
        "--n_eval_episodes=2",
    )
    assert {path.name for path in (tmp_path / "run/evaluation").iterdir()} == {
        "sweep_5.png",
        "cvar_level_0.1_5.png",
    }


@pytest.mark.parametrize("observation", [[1, 2], [[1, 2]], [1, 2, float("nan")], {"a": 1}, "abc"])
def test_a_policy_refuses_an_observation_that_does_not_fit(bc_run, observation):
    with pytest.raises(rl.InputError, match="observation"):
        bc_run.policy()(observation)
