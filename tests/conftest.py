import gc
import os
import shutil
import socket
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
for variable in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"):
    os.environ.setdefault(variable, "1")  # Tests run a process a core.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
# Compilations are shared by the workers, by the commands that tests start, and by later runs.
os.environ.setdefault("TF_OFFRL_CACHE", str(Path(__file__).parents[1] / ".pytest_cache/tf_offrl"))
gc.set_threshold(50_000, 20, 100)  # As in `cli.main.prepare_process`.

import tensorflow as tf  # noqa: E402

import tf_offrl.core.devices  # noqa: E402, F401  It connects the cache, before TensorFlow starts.

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def private_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", str(tmp_path_factory.mktemp("minari")))
        yield


@pytest.fixture(autouse=True, scope="session")
def short_pictures():
    """Drawing all of a run's curves would take longer than most tests' training."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tf_offrl.plots.curves._MOST_PANELS", 2)
        yield


@pytest.fixture(autouse=True)
def offline_in_a_scratch_folder(monkeypatch, tmp_path):
    def refuse(*arguments, **options):
        raise OSError("tests do not reach the network")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns what it printed."""
    from tf_offrl.cli.main import run

    def call(*arguments, status=0):
        capsys.readouterr()
        found = run([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return call


@pytest.fixture(scope="session")
def bc_run(tmp_path_factory):
    """A short run on Pendulum. Copy it before changing it."""
    import tf_offrl

    return tf_offrl.train(
        tf_offrl.BC(train_steps=30, actor_layers=(8,), batch_size=16, normalize_observations=True),
        "example/pendulum",
        tmp_path_factory.mktemp("bc") / "run",
        save_freq=10,
        eval_freq=20,
        summary_freq=10,
        n_eval_episodes=2,
    )


@pytest.fixture
def copy(bc_run, tmp_path):
    """A copy of that run in `run`, and the command that resumes it."""
    shutil.copytree(bc_run.root_dir, tmp_path / "run")
    return ["train_offline", "--gin_file=run/config.gin", "--root_dir=run"]
