import dataclasses
import json
import shutil
import types

import gymnasium
import minari
import minari.namespace
import pytest
from gymnasium.envs.classic_control import PendulumEnv

import tf_offrl as rl
from tests.support import contents, file_size_limit

CONVERT = ["convert_data", "--dataset=log.csv"]


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "root [1]"))
    rows = "".join(f"{i},0,1,{i / 400},{i % 3}\n" for i in range(400))
    (tmp_path / "log.csv").write_text("obs_0,obs_1,obs_2,action,reward\n" + rows)
    return tmp_path / "root [1]"


@pytest.mark.parametrize("name", ["a/x-v0", "data/x-v0", "plant/data/x-v0", "plant/old-v0/x-v0"])
def test_an_id_that_minari_could_not_list_is_refused(cli, name):
    cli(*CONVERT, "--dataset_id=plant/old-v0")
    assert "Minari cannot" in cli(*CONVERT, f"--dataset_id={name}", status=2).err
    assert list(minari.list_local_datasets()) == ["plant/old-v0"]


def test_minari_lists_our_namespaces_and_keeps_its_own(cli):
    minari.namespace.create_namespace("plant", "Mine")
    cli(*CONVERT, "--dataset_id=plant/north/heater-v0")
    assert minari.namespace.list_local_namespaces() == ["plant", "plant/north"]
    assert minari.namespace.get_namespace_metadata("plant") == {"description": "Mine"}


@pytest.mark.parametrize("maker", [PendulumEnv, lambda g: PendulumEnv(g=g)])
def test_minari_loads_data_whose_environment_was_registered_with_code(cli, monkeypatch, maker):
    spec = dataclasses.replace(
        gymnasium.spec("Pendulum-v1"), id="Own-v0", entry_point=maker, kwargs={"g": 3.0}
    )
    monkeypatch.setitem(gymnasium.registry, "Own-v0", spec)
    cli(*CONVERT, "--dataset_id=own-v0", "--env_name=Own-v0")
    loaded = minari.load_dataset("own-v0")
    assert loaded.total_steps == rl.load_dataset("own-v0").n_transitions
    if maker is PendulumEnv:
        assert loaded.recover_environment().unwrapped.g == 3
    # Reading it back names no code, so it needs no consent.
    assert "entry_point" not in json.loads(rl.load_dataset("own-v0").env_spec)


def test_overwrite_replaces_only_our_own_files(cli, root):
    cli(*CONVERT, "--dataset_id=heater-v0")
    for name in ("notes.txt", "data/notes.txt"):
        (root / "heater-v0" / name).write_text("mine")
    cli(*CONVERT, "--dataset_id=heater-v0", "--overwrite")
    assert len(list(root.rglob("notes.txt"))) == 2

    path = root / "heater-v0/data/metadata.json"
    metadata = json.loads(path.read_text())
    del metadata["tf_offrl"]
    path.write_text(json.dumps(metadata))
    before = contents(root)
    assert "did not write" in cli(*CONVERT, "--dataset_id=heater-v0", "--overwrite", status=2).err
    assert contents(root) == before


@pytest.mark.parametrize("foreseen", [True, False])
def test_a_full_disk_is_one_message_and_keeps_the_old_dataset(cli, root, monkeypatch, foreseen):
    cli(*CONVERT, "--dataset_id=heater-v0")
    before = contents(root)
    if foreseen:
        monkeypatch.setattr(shutil, "disk_usage", lambda path: types.SimpleNamespace(free=999))
    with file_size_limit(10**9 if foreseen else 6000):
        printed = cli(*CONVERT, "--dataset_id=heater-v0", "--overwrite", status=1).err
    assert printed.splitlines()[-1].startswith("Error: Cannot write the dataset heater-v0")
    assert "Traceback" not in printed and contents(root) == before


def test_unmet_requirements_are_warned_of(cli, root):
    cli(*CONVERT, "--dataset_id=heater-v0", "--env_name=Pendulum-v1")
    path = root / "heater-v0/data/metadata.json"
    wanted = ["numpy<1", "gymnasium>=1", "not a requirement", "absent_package==2"]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"requirements": wanted}))
    printed = cli("inspect_data", "--dataset=heater-v0").out
    assert "pip install 'numpy<1'" in printed and "absent_package==2, and it is not" in printed
    assert "gymnasium" not in printed
    cli("convert_data", "--dataset=heater-v0", "--dataset_id=copy-v0")
    assert minari.list_local_datasets()["copy-v0"]["requirements"] == wanted
