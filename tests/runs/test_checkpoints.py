import numpy as np
import pytest

import tf_offrl as rl
from tests.support import toy_dataset
from tests.tiny_agents import tiny
from tf_offrl.base import files


@pytest.mark.parametrize("damaged", ["ckpt-30.index", "ckpt-30.data-00000-of-00001"])
def test_a_damaged_newest_checkpoint_falls_back(cli, copy, bc_run, tmp_path, damaged):
    path = tmp_path / "run/checkpoints" / damaged
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 8])
    assert "is damaged" in cli("evaluate", "--root_dir=run", "--checkpoint=30", status=2).err
    assert "Falling back" in cli(*copy).err
    assert path.read_bytes() == whole and rl.Run("run").evaluations == bc_run.evaluations


def test_a_full_disk_loses_no_earlier_checkpoint(cli, copy, monkeypatch):
    flush = files.flush_to_disk

    def full(path):
        if "checkpoints" in path.parts:
            raise OSError(28, "No space left on device")
        flush(path)

    monkeypatch.setattr(files, "flush_to_disk", full)
    assert (
        "No space left"
        in cli(*copy, "--total_train_steps=40", "--gin_bindings=Checkpoints.keep=1", status=1).err
    )
    assert rl.Run("run").steps == [10, 20, 30] and rl.load_policy("run")([1, 0, 0]).shape == (1,)


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint():
    settings = tiny(rl.TD3BC, optimizer="sgd", critic_learning_rate=30.0, train_steps=100)
    with pytest.raises(
        rl.TrainingError, match=r"critic_loss.* finite at step \d+.*last good checkpoint is step"
    ):
        rl.train(settings, toy_dataset(), "run", save_freq=1, jit_compile=False)
    assert np.isfinite(rl.load_policy("run")([0, 0, 0])).all()
