"""Every command as TensorFlow would place it on a GPU. The contract test covers offline updates."""

import dataclasses
import types

import numpy as np
import pytest
import tensorflow as tf

import tf_offrl as rl
from tests.gpu_checks import placed_as_on_a_gpu, without_gpu_kernels
from tests.support import set_up, toy_dataset
from tests.tiny_agents import CASES, case, tiny
from tf_offrl.core import devices
from tf_offrl.data.formats import minari_writer
from tf_offrl.export import checking
from tf_offrl.sampling import placement
from tf_offrl.sampling.store import Store
from tf_offrl.training import strategies

OFFLINE_ONLY = ("bc", "bc_discrete", "qgpo", "diffuser", "diffuser_goal", "discrete_bcq", "spibb")
GOALS = ("gcbc", "gciql", "hiql")
SEQUENCES = ("decision_transformer", "decision_transformer_discrete")
OFFLINE_ONLY += (*GOALS, *SEQUENCES, "mopo", "svg")


def cases(quick, left_out=()):
    names = [name for name in CASES if name not in left_out]
    return [n if n == quick else pytest.param(n, marks=pytest.mark.slow) for n in names]


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Also looks up the kernels of every function that is compiled meanwhile."""
    made, function = [], tf.function

    def noting(*arguments, **options):
        result = function(*arguments, **options)
        made.extend([result] * bool(options.get("jit_compile")))
        return result

    monkeypatch.setattr(tf, "function", noting)
    with placed_as_on_a_gpu():
        yield
    traced = [one for f in made for one in f._list_all_concrete_functions()]
    assert traced and not set().union(*(without_gpu_kernels(one, True) for one in traced))


def test_the_checks_can_fail():
    with (
        placed_as_on_a_gpu(),
        pytest.raises(tf.errors.InvalidArgumentError, match="access resource"),
    ):
        table = tf.Variable([1, 2])
        devices.compiled(lambda: table + 1)()
    gather = tf.function(lambda rows: tf.gather(rows, [0]), autograph=False)
    (missing,) = without_gpu_kernels(gather.get_concrete_function(tf.TensorSpec([3], tf.uint8)))
    assert missing[0] == "GatherV2"


@pytest.mark.contract
@pytest.mark.parametrize("name", cases("qrdqn", OFFLINE_ONLY))
def test_online(name, as_on_a_gpu):
    settings = CASES[name][0]
    env_name = "Pendulum-v1" if settings.takes_continuous_actions else "CartPole-v1"
    online = rl.Online(warmup=20, buffer_size=50)
    assert rl.train_online(settings, env_name, "run", online, n_eval_episodes=1).steps == [6]


@pytest.mark.contract
@pytest.mark.parametrize(
    "name", cases("qrdqn_uniform", ["diffuser_goal", "flow_best_of_n", *GOALS, *SEQUENCES])
)
def test_selection(name, cli, as_on_a_gpu):
    settings, dataset, _ = case(name)
    if name == "diffuser":
        settings = dataclasses.replace(settings, replan_interval=1)
    if dataset.observation_layout.has_images:
        dataset = toy_dataset()
    folder = minari_writer.write(dataset, f"gpu/{name}-v0", "", overwrite=True)
    rl.train(settings, folder, "run", jit_compile=False)
    assert (
        "the logging policy"
        in cli("select_policy", "--root_dir=run", "--gin_bindings=Judging.effort=0.001").out
    )


@pytest.mark.parametrize(("streamed", "in_a_dict"), [(False, False), (True, False), (False, True)])
def test_replicas_read_images_on_their_own_device_even_without_xla(streamed, in_a_dict):
    images = np.zeros((9, 8, 8), np.uint8)
    seen = {"camera": images, "arm": np.arange(18.0).reshape(9, 2)} if in_a_dict else images
    dataset = rl.Dataset.from_arrays(seen, np.arange(9) % 2, np.zeros(9))
    strategy = strategies.make_strategy("mirrored", jit_compile=False)
    setup = set_up(tiny(rl.BC), dataset, strategy=strategy, jit_compile=False, streamed=streamed)
    assert not without_gpu_kernels(setup.learner.current().steps[0])


@pytest.mark.parametrize(
    "error",
    [
        tf.errors.ResourceExhaustedError(None, None, "OOM"),
        tf.errors.InternalError(None, None, "Failed copying: Dst tensor is not initialized."),
    ],
)
def test_data_that_leaves_no_room_for_derived_columns_is_streamed(error, monkeypatch, capsys):
    asked = []

    def full(store, n_bytes):
        asked.append(n_bytes)
        raise error

    monkeypatch.setattr(placement, "_with_room", full)
    settings, dataset, _ = case("qgpo")
    setup = set_up(settings, dataset)
    given = (dataset, setup.task, setup.agent.phases(), tf.distribute.get_strategy())
    assert placement.place(*given).streamed and "so it is streamed" in capsys.readouterr().err
    assert asked[0] >= 2**30 + len(dataset.observations) * 4 * settings.n_support * 2
    with pytest.raises(rl.InputError, match="does not fit on the device"):
        placement.place(*given, streaming=False)


def test_another_internal_error_is_not_taken_for_a_full_device(monkeypatch):
    def broken(*given):
        raise tf.errors.InternalError(None, None, "The driver failed.")

    monkeypatch.setattr(Store, "of", broken)
    with pytest.raises(tf.errors.InternalError):
        placement.place(toy_dataset(), None, [], tf.distribute.get_strategy())


@pytest.mark.parametrize(
    ("batch_sizes", "n_used"), [([256], 4), ([90], 6), ([90, 100], 5), ([7], 0)]
)
def test_as_many_gpus_as_divide_the_batches_are_mirrored(batch_sizes, n_used, monkeypatch):
    gpus = [types.SimpleNamespace(name=f"GPU:{n}") for n in range(6)]
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: gpus)
    monkeypatch.setattr(strategies, "_mirrored", lambda names: types.SimpleNamespace(names=names))
    strategy = strategies.make_strategy("auto", jit_compile=True, batch_sizes=batch_sizes)
    assert len(getattr(strategy, "names", ())) == n_used


def test_the_first_line_names_the_devices_and_a_gpu_that_cannot_be_used(
    tmp_path, monkeypatch, capsys
):
    calls = []
    monkeypatch.setattr(tf.config.experimental, "enable_op_determinism", lambda: calls.append(1))
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU 0: A card")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert strategies.describe_devices(tf.distribute.get_strategy()) == "Devices: the CPU."
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    rl.train(
        tiny(rl.BC, train_steps=1), toy_dataset(), "run", jit_compile=False, deterministic=True
    )
    first = capsys.readouterr().err.splitlines()[0]
    assert (
        first.startswith("Devices: the CPU. There is an NVIDIA GPU") and ".[gpu]" in first and calls
    )


def test_an_export_is_made_and_checked_on_the_cpu(bc_run, cli, monkeypatch):
    places, check = [], checking.largest_difference

    def noting(policy, reloaded):
        places.extend([tf.zeros(1).device, policy.user_policy.variables[0].device])
        return check(policy, reloaded)

    monkeypatch.setattr(checking, "largest_difference", noting)
    with placed_as_on_a_gpu():
        cli("export_policy", f"--root_dir={bc_run.root_dir}", "--output=policy")
    assert [place[-5:] for place in places] == ["CPU:0"] * 2
