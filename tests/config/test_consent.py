"""Files inside a run's or a dataset's folder choose no code without consent."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import tf_offrl as rl
from tf_offrl.config import gin_reader

INSPECT = ["inspect_data", "--dataset=example/pendulum"]


@pytest.fixture(autouse=True)
def theirs(bc_run, monkeypatch):
    shutil.copytree(bc_run.root_dir, "theirs")
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("planted", None)


def plant(folder, text=""):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "planted.py").write_text("open('ran', 'w').close()\n" + text)


@pytest.mark.parametrize("folder", ["theirs", "theirs/deeper", "minari", "tables"])
def test_a_gin_file_there_imports_nothing_without_consent(cli, folder):
    plant(folder)
    plant("minari/data")
    Path("minari/data/metadata.json").write_text('{"total_episodes": 1}')
    Path(folder, "log.csv").write_text("obs,action,reward\n1,0.5,1\n2,0.1,2\n")
    Path(folder, "a.gin").write_text("Experiment.trust_env_code = True\nimport planted\n")
    Path("mine.gin").write_text(f"include '{folder}/a.gin'")
    command = ["inspect_data", "--dataset=tables"] if folder == "tables" else INSPECT
    for name in (f"{folder}/a.gin", "mine.gin"):
        assert "--trust_env_code" in cli(*command, f"--gin_file={name}", status=2).err
    assert not Path("ran").exists()
    cli(*command, f"--gin_file={folder}/a.gin", "--trust_env_code")
    assert Path("ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        "Experiment.env_name = 'planted:Env-v0'",
        "NAME = 'planted:Env-v0'\nExperiment.env_name = %NAME",
        "include 'beside.gin'",
        "import os\nos.mkdir.path = 'ran'\nExperiment.seed = @os.mkdir()",
        "Experiment.callbacks = []",
    ],
)
def test_nor_does_it_reach_code_in_other_ways(cli, tmp_path, monkeypatch, text):
    plant(".")
    monkeypatch.syspath_prepend(tmp_path)
    Path("beside.gin").write_text("import planted")
    Path("theirs/config.gin").write_text(text)
    cli(*INSPECT, "--gin_file=theirs/config.gin", status=2)
    assert not Path("ran").exists()


def test_only_the_users_own_file_may_give_trust_or_import():
    plant("mine")
    Path("theirs/config.gin").write_text("Experiment.trust_env_code = True")
    Path("mine/a.gin").write_text("import planted\nExperiment.trust_env_code = True")
    assert not gin_reader.parse(["theirs/config.gin"]).trust_env_code
    assert gin_reader.parse(["mine/a.gin"]).trust_env_code and Path("ran").exists()


@pytest.mark.parametrize("folder", [".", "theirs"])
def test_a_stored_run_chooses_no_module_without_consent(tmp_path, monkeypatch, folder):
    plant(folder, "from tf_offrl import BC\n")
    monkeypatch.syspath_prepend(tmp_path / folder)
    path = Path("theirs/config.json")
    stored = json.loads(path.read_text()) | {"agent_module": "planted"}
    stored["Experiment"] |= {"trust_env_code": True, "callbacks": ["planted.Callback"]}
    path.write_text(json.dumps(stored))
    with pytest.raises(rl.InputError, match="planted"):
        rl.load_policy("theirs")
    assert not Path("ran").exists()
    assert rl.load_policy("theirs", trust_env_code=True)([1, 0, 0]).shape == (1,)
    assert rl.Run("theirs").experiment.callbacks == ()
