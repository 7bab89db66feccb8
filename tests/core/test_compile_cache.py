"""Equal functions compile once, and nothing in the cache can harm a run."""

import itertools
import os
import subprocess

import numpy as np
import pytest
import tensorflow as tf

import tf_offrl
from tests.support import PROJECT, file_size_limit, script, set_up, toy_dataset
from tf_offrl.core.devices import cached, compiled
from tf_offrl.core.xla import canonical, disk_cache
from tf_offrl.core.xla.program import Program

_unused = itertools.count(1000)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_OFFRL_CACHE", str(tmp_path / "a [cache]"))
    return tmp_path / "a [cache]/xla"


def run_a_new_function():
    factor = next(_unused)
    assert cached(lambda x: factor * x)(tf.constant(2))[0] == 2 * factor


def offered(name):
    with disk_cache.serving(name):
        return disk_cache._take_from_memory()


def test_seeds_and_numeric_settings_share_a_compilation():
    def registered(seed, **numbers):
        settings = tf_offrl.TD3BC(n_critics=1, actor_layers=(), critic_layers=(), **numbers)
        loop = set_up(settings, toy_dataset(), seed=seed).learner.current().loop
        return canonical.register(loop.name.decode(), "")

    name, numbers = registered(0)
    other_name, other_numbers = registered(1, alpha=7.0, discount=0.9, update_rate=0.01)
    assert name == other_name and 7.0 in set(other_numbers) - set(numbers)


def test_numbers_reach_every_kind_of_inner_function():
    def program(a, b, c):
        def turn(i, x):
            inner = tf.function(lambda y: a * y, autograph=False)
            x = tf.cond(i > 0, lambda: inner(x), lambda: x + b)
            return i + 1, tf.switch_case(i, [lambda: x, lambda: x, lambda: x - c])

        function = compiled(lambda x: tf.while_loop(lambda i, x: i < 3, turn, (0, x))[1])
        return Program(function.get_concrete_function(tf.TensorSpec([])))

    first, second = program(3.0, 4.0, 5.0), program(10.0, 6.0, 7.0)
    assert [one([tf.constant(1.0)])[0] for one in (first, second)] == [40, 693]
    assert first._name is not None and first._name == second._name


def test_a_relu_that_is_written_plainly_gives_the_same_bits():
    def relu_and_gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.nn.relu(x)
        return y, tape.gradient(y, x, 3 * tf.ones_like(x))

    x = tf.constant([-np.inf, -1, 0, 1e-30, 2, np.inf, np.nan])
    program = Program(compiled(relu_and_gradient).get_concrete_function(x))
    np.testing.assert_array_equal(program([x]), compiled(relu_and_gradient)(x))
    assert "Relu" not in str(program._runtime.get_function_def(program._name))


def test_a_damaged_entry_never_reaches_xla(folder):
    run_a_new_function()
    (entry,) = folder.iterdir()
    whole, members = entry.read_bytes(), offered(entry.stem)
    assert len(members) == 1
    for position in np.linspace(0, len(whole) - 1, 40).astype(int):
        flipped = whole[:position] + bytes([whole[position] ^ 255]) + whole[position + 1 :]
        for damaged in (flipped, whole[:position]):
            entry.write_bytes(damaged)
            assert offered(entry.stem) in ({}, members)


def test_the_longest_unused_entries_go_first(folder, monkeypatch):
    run_a_new_function()
    (used,) = folder.iterdir()
    run_a_new_function()
    (unused,) = set(folder.iterdir()) - {used}
    os.utime(used, (1, 1))
    os.utime(unused, (2, 2))
    offered(used.stem)
    monkeypatch.setenv(disk_cache.SIZE_VARIABLE, f"{2.5 * used.stat().st_size / 2**20:f}")
    run_a_new_function()
    assert used.exists() and not unused.exists() and len(list(folder.iterdir())) == 2


@pytest.mark.parametrize("trouble", ["open to others", "in a run", "turned off"])
def test_a_cache_that_is_not_ours_is_neither_read_nor_written(folder, monkeypatch, trouble):
    run_a_new_function()
    (entry,) = folder.iterdir()
    if trouble == "open to others":
        folder.chmod(0o777)
    elif trouble == "in a run":
        (folder.parents[1] / "run.json").touch()
    else:
        monkeypatch.setenv(disk_cache.SIZE_VARIABLE, "0")
    run_a_new_function()
    assert not offered(entry.stem) and list(folder.iterdir()) == [entry]


def test_a_full_disk_and_a_bad_limit(folder, monkeypatch):
    with file_size_limit(100):
        run_a_new_function()
    assert not list(folder.iterdir())
    monkeypatch.setenv(disk_cache.SIZE_VARIABLE, "lots")
    with pytest.raises(tf_offrl.InputError, match="megabytes"):
        run_a_new_function()


def test_another_processor_has_entries_of_its_own(monkeypatch):
    here = disk_cache.circumstances()
    monkeypatch.setattr(disk_cache, "_processor", lambda: "another")
    assert disk_cache.circumstances() != here


@pytest.mark.slow
def test_another_process_with_another_seed_compiles_nothing(folder):
    def entries_after(seed):
        flags = [f"--gin_file={PROJECT}/gin_configs/quick/bc.gin", "--total_train_steps=4"]
        command = [*script("train_offline"), *flags, f"--seed={seed}", f"--root_dir={seed}"]
        subprocess.run(command, check=True, env={**os.environ, "PYTHONPATH": str(PROJECT)})
        return {path.name: path.stat().st_ino for path in folder.iterdir()}

    first = entries_after(0)
    assert len(first) >= 2 and entries_after(1) == first
