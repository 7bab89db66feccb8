import pytest

from tests.support import contents
from tf_offrl.base import files


def test_staged_files_appear_together_or_not_at_all(tmp_path):
    files.write_text(tmp_path / "inner/kept", "kept")
    files.write_text(tmp_path / "inner/replaced", "old")
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt), files.staged(tmp_path) as scratch:
        files.write_text(scratch / "inner/replaced", "new")
        raise KeyboardInterrupt
    assert contents(tmp_path) == before
    with files.staged(tmp_path) as scratch:
        files.write_text(scratch / "inner/replaced", "new")
    assert contents(tmp_path) == {"inner/kept": b"kept", "inner/replaced": b"new"}


def test_the_marker_moves_last(tmp_path):
    (tmp_path / "b").mkdir()  # No file can take its place, so the move stops there.
    with pytest.raises(OSError), files.staged(tmp_path, last="a") as scratch:
        for name in "abc":
            (scratch / name).touch()
    assert not (tmp_path / "a").exists()
