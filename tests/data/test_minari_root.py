"""Downloads that stop half-way. A local folder stands in for the hub."""

import shutil

import minari
import pytest

from tests.support import contents, toy_dataset
from tf_offrl import InputError, load_dataset
from tf_offrl.data.formats import minari_root, minari_writer

ID = "far/away-v0"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Its `trouble` is raised after the metadata and half of the episodes have arrived."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "hub"))
    remote = minari_writer.write(toy_dataset(), ID, "")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "local"))

    def download(dataset_id):
        shutil.copytree(remote, folder := minari_root.folder_of(dataset_id))
        if download.trouble:
            (folder / "data/main_data.hdf5").write_bytes(b"half")
            raise download.trouble

    download.trouble = None
    monkeypatch.setattr(minari, "download_dataset", download)
    return download


def test_a_killed_download_starts_again(hub, monkeypatch):
    hub.trouble = KeyboardInterrupt
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "rmtree", lambda *arguments, **options: None)
        patch.setattr("pathlib.Path.unlink", lambda *arguments, **options: None)
        load_dataset(ID)
    assert (minari_root.folder_of(ID) / "data/main_data.hdf5").read_bytes() == b"half"
    hub.trouble = None
    assert load_dataset(ID).fingerprint == toy_dataset().fingerprint


def test_metadata_alone_is_downloaded_again_and_outlives_a_failure(hub):
    folder = minari_root.folder_of(ID)
    (folder / "data").mkdir(parents=True)
    (folder / "data/metadata.json").write_text("{}")
    hub.trouble = ConnectionError("no route")
    with pytest.raises(InputError, match="could not be downloaded"):
        load_dataset(ID)
    assert contents(folder) == {"data/metadata.json": b"{}"}
    hub.trouble = None
    assert load_dataset(ID).fingerprint == toy_dataset().fingerprint


def test_a_folder_with_other_files_is_never_emptied(hub):
    (folder := minari_root.folder_of(ID)).mkdir(parents=True)
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="Move it away"):
        load_dataset(ID)
    assert contents(folder) == {"notes.txt": b"mine"}
