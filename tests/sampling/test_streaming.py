import shutil

import h5py
import numpy as np
import pytest
import tensorflow as tf

import tf_offrl
from tests.support import set_up, toy_dataset
from tests.tiny_agents import case
from tf_offrl.base import memory
from tf_offrl.data import cache
from tf_offrl.data.formats import minari_writer
from tf_offrl.sampling import feeds
from tf_offrl.sampling.store import Store
from tf_offrl.training.strategies import make_strategy

TINY = tf_offrl.BC(train_steps=9, actor_layers=(8,), batch_size=16)


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(feeds, "_MOST_STEPS_A_CHUNK", 4)


@pytest.fixture
def log(tmp_path):
    rng, n = np.random.default_rng(0), 2000
    with h5py.File(tmp_path / "log.hdf5", "w") as file:
        file["observations"], file["actions"] = rng.normal(size=(n, 30)), rng.random((n, 2))
        file["rewards"], file["terminals"] = rng.random(n), np.arange(n) % 70 == 69
        file["timeouts"] = np.arange(n) % 110 == 109
    return tmp_path / "log.hdf5"


def little_memory(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 100_000)


@pytest.mark.contract
@pytest.mark.parametrize(
    "name", ["rebrac", *(pytest.param(n, marks=pytest.mark.slow) for n in ("qgpo", "diffuser"))]
)
def test_a_stream_trains_as_memory_does_and_resumes_anywhere(name):
    settings, dataset, _ = case(name)
    expected = set_up(settings, dataset).train().learner.snapshot()
    streamed = set_up(settings, dataset, streamed=True)
    states = [streamed.train(step).learner.snapshot() for step in range(1, 7)]
    np.testing.assert_equal(states[-1], expected)
    for state in states[:-1]:
        streamed.learner.restore(state)
        np.testing.assert_equal(streamed.train().learner.snapshot(), expected)


def test_replicas_share_a_streamed_batch():
    strategy = make_strategy("mirrored", jit_compile=False)
    found, expected = (
        set_up(TINY, toy_dataset(), strategy=strategy, jit_compile=False, streamed=streamed)
        .train()
        .learner.snapshot()
        for streamed in (True, False)
    )
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("minari", [False, True])
def test_data_larger_than_memory_goes_to_the_cache_unchanged(log, monkeypatch, minari):
    held = tf_offrl.load_dataset(log)
    source = minari_writer.write(held, "large-v0", "") if minari else log
    little_memory(monkeypatch)
    mapped = tf_offrl.load_dataset(source)
    assert mapped.on_disk and not held.on_disk and mapped.fingerprint == held.fingerprint
    for n_steps, on_disk in ((200, False), (1500, True)):
        assert mapped.subsample(n_steps).on_disk == on_disk
        assert mapped.subsample(n_steps).fingerprint == held.subsample(n_steps).fingerprint
    assert {path.name for path in cache.folder().iterdir()} <= {"xla", "snapshots"}


def test_a_run_may_resume_with_less_memory_than_it_began_with(log, monkeypatch, tmp_path):
    def final_bytes():
        tf_offrl.train(TINY, log, "run", save_freq=5)
        return next(tmp_path.glob("run/checkpoints/ckpt-9.data*")).read_bytes()

    unbroken, streams, start = final_bytes(), [], feeds.Stream.__init__
    (tmp_path / "run/checkpoints/ckpt-9.index").unlink()
    little_memory(monkeypatch)
    monkeypatch.setattr(feeds.Stream, "__init__", lambda *given: streams.append(start(*given)))
    assert final_bytes() == unbroken and streams


def test_data_too_large_for_the_device_is_streamed(monkeypatch, capsys):
    place = Store.of

    def only_on_the_host(dataset, task, streamed=False):
        if not streamed:
            raise tf.errors.ResourceExhaustedError(None, None, "full")
        return place(dataset, task, streamed=True)

    monkeypatch.setattr(Store, "of", only_on_the_host)
    assert tf_offrl.train(TINY, toy_dataset(), "run", jit_compile=False).steps == [9]
    assert "so it is streamed" in capsys.readouterr().err
    with pytest.raises(tf_offrl.InputError, match="does not fit on the device"):
        tf_offrl.train(TINY, toy_dataset(), "other", streaming=False)


def test_no_room_is_refused_with_the_remedy(log, monkeypatch, tmp_path):
    little_memory(monkeypatch)
    with pytest.raises(tf_offrl.InputError, match="of memory"):
        tf_offrl.train(TINY, log, "run", streaming=False)
    monkeypatch.setenv("TF_OFFRL_CACHE", str(log / "inside a file"))
    with pytest.raises(tf_offrl.InputError, match="Cannot keep .* TF_OFFRL_CACHE"):
        tf_offrl.load_dataset(log)
    full = shutil.disk_usage(tmp_path)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    with pytest.raises(tf_offrl.InputError, match="larger disk"):
        tf_offrl.load_dataset(log)
