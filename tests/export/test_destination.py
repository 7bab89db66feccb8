import json
import os
import shutil

import pytest

from tests.support import contents, file_size_limit


@pytest.fixture
def export(cli, bc_run):
    def call(*flags, status=0):
        return cli("export_policy", f"--root_dir={bc_run.root_dir}", *flags, status=status).err

    return call


@pytest.mark.parametrize(
    ("theirs", "flags"),
    [
        ("policy.json", ["--format=tflite", "--output=policy"]),
        ("policy", ["--format=tflite", "--output=policy"]),
        ("policy", ["--output=policy"]),
        ("iam/policy.json", ["--output=iam"]),
        ("saved_model.pb", ["--output=."]),
    ],
)
def test_someone_elses_file_is_never_replaced(export, tmp_path, theirs, flags):
    (tmp_path / theirs).parent.mkdir(exist_ok=True)
    (tmp_path / theirs).write_text('{"policy": "mine"}')
    before = contents(tmp_path)
    assert "not an earlier export" in export(*flags, "--overwrite", status=2)
    assert contents(tmp_path) == before


def test_overwrite_touches_only_the_earlier_exports_own_files(export, tmp_path):
    export("--output=.")
    for name in ("notes.txt", "variables/notes.txt"):
        (tmp_path / name).write_text("mine")
    export("--output=.", "--overwrite", "--checkpoint=10")
    assert json.loads((tmp_path / "policy.json").read_text())["step"] == 10
    assert len(list(tmp_path.rglob("notes.txt"))) == 2
    export("--format=tflite", "--output=policy", "--overwrite", status=2)
    shutil.copy("notes.txt", "saved_model.pb")
    assert "changed since" in export("--output=.", "--overwrite", status=2)


@pytest.mark.parametrize("file_format", ["saved_model", "tflite"])
def test_a_full_disk_is_one_message_and_leaves_nothing(export, tmp_path, file_format):
    with file_size_limit(300):
        printed = export(f"--format={file_format}", "--output=policy", status=1)
    assert printed.startswith("Error: Cannot write the export") and printed.count("\n") == 1
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("flags", [["--output=out"], ["--output=out/a.onnx", "--format=onnx"]])
def test_a_kill_before_the_last_rename_is_mended_by_the_same_command(
    export, tmp_path, monkeypatch, flags
):
    export(*flags, "--checkpoint=10")
    replace = os.replace

    def dying(source, target):
        if target.parent.name == "out" and b"largest_difference" in _text(source):
            raise KeyboardInterrupt
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", dying)
        patch.setattr(shutil, "rmtree", lambda *arguments, **options: None)
        export(*flags, "--overwrite", "--checkpoint=20", status=1)
    (description,) = tmp_path.glob("out/*.json")
    assert "step" not in json.loads(description.read_text())  # It would describe another model.
    export(*flags)
    assert json.loads(description.read_text())["step"] == 30
    assert not list(tmp_path.rglob(".tf_offrl*"))


def _text(path):
    return path.read_bytes() if path.is_file() else b""
