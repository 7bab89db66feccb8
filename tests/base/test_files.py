import itertools
import os
import shutil
from pathlib import Path

import pytest

from tests.support import contents
from tf_offrl.base import files
from tf_offrl.base.errors import InputError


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


MANIFEST = files.Manifest(Path("out/about.json"), ["a", "b", "in/c"], ["kind"], "thing")


def write(text, names):
    MANIFEST.claim()
    with MANIFEST.replacing({"kind": text}) as scratch:
        for name in names:
            (scratch / name).parent.mkdir(exist_ok=True)
            (scratch / name).write_text(text + name)


def killed_at(move, monkeypatch, *arguments):
    """Leaves the disk as it was before that rename, with no clean-up. False if there are fewer."""
    moves, replace = itertools.count(), os.replace

    def dying(*paths):
        if next(moves) == move:
            raise KeyboardInterrupt
        replace(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", dying)
        patch.setattr(shutil, "rmtree", lambda *arguments, **options: None)
        try:
            write(*arguments)
        except KeyboardInterrupt:
            return True
    return False


@pytest.mark.parametrize("has_earlier", [False, True])
def test_after_a_kill_at_any_rename_our_files_are_still_ours(tmp_path, monkeypatch, has_earlier):
    for move in itertools.count():
        shutil.rmtree("out", ignore_errors=True)
        if has_earlier:
            write("old", ["a", "b", "in/c"])
        if not killed_at(move, monkeypatch, "new", ["a", "in/c"]):
            break
        assert has_earlier or not Path("out").exists()  # A server never sees half a version.
        left = {path.read_text()[:3] for path in MANIFEST.own_files()[:-1]}
        assert len(left) <= 1
        if MANIFEST.is_whole:
            assert left == {files.read_json_object(MANIFEST.path)["kind"]}
        killed_at(move, monkeypatch, "2nd", ["a", "in/c"])
        write("last", ["b"])
        assert contents(tmp_path).keys() == {"out/about.json", "out/b"}
        assert not list(tmp_path.rglob(f"{files.SCRATCH_PREFIX}*"))
    assert move > 1 + 3 * has_earlier


def test_a_file_that_appears_while_we_write_is_not_replaced():
    with pytest.raises(InputError, match="not an earlier thing"), MANIFEST.replacing({}) as scratch:
        files.write_text(scratch / "a", "ours")
        files.write_text(Path("out/a"), "theirs")
    assert contents("out") == {"a": b"theirs"}


def test_a_partial_folder_that_is_in_use_is_left_alone(tmp_path):
    with files.staged(tmp_path) as scratch:
        (scratch / "slow").touch()
        files.write_text(tmp_path / "quick", "")
    assert contents(tmp_path) == {"slow": b"", "quick": b""}
