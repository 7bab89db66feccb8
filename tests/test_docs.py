"""The manual's own commands and examples."""

import json
import re
import runpy
import shlex
import shutil
import subprocess

import numpy as np
import pytest

import tf_offrl
from tests.support import PROJECT, script

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_gin_files_exist(page):
    text = page.read_text()
    prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
    for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
    for name in re.findall(r"gin_configs/[\w/]+\.gin", text):
        assert (PROJECT / name).exists(), name


@pytest.mark.slow
def test_the_tutorial_ends_with_a_policy_that_holds_the_temperature(cli, tmp_path):
    shutil.copytree(PROJECT / "docs/examples", tmp_path / "docs/examples")
    text = (PROJECT / "docs/tutorial.md").read_text()
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    commands = [shlex.split(line) for block in blocks for line in block.splitlines()]
    heater, printed = runpy.run_path(commands[0][1], run_name="__main__"), []
    for _, program, *flags in commands[1:]:
        printed.append(cli(program.removeprefix("run/").removesuffix(".py"), *flags))
    assert len(printed) == 5 and "is better than the logging policy" in printed[1].err
    assert "Outside (C)" in printed[2].out and (tmp_path / "shadow.png").exists()
    exec(re.findall(r"```python\n(.*?)```", text, re.DOTALL)[0], example := {})
    assert example["valid"] and example["in_range"] and example["power"] > 60

    def exported(readings):
        return example["session"].run(None, {"observation": np.float32([readings])})[0][0]

    # The first policy may be kept, though it never saw -10. The operator is 8 degrees off there.
    second = tf_offrl.load_policy("runs/colder")
    for policy, outside, most in ((exported, 2.0, 0.5), (second, -10.0, 2.0)):
        room, errors = 14.0, []
        for _ in range(40):
            room, _ = heater["step"](room, outside, float(policy([room, outside])[0]))
            errors.append(abs(room - 21))
        assert np.mean(errors[10:]) < most


@pytest.mark.learning
def test_the_notebook_learns_a_better_controller(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(PROJECT / "docs/examples")
    notebook, names = json.loads((PROJECT / "docs/examples/heater.ipynb").read_bytes()), {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    names["plt"].close()
    verdicts = names["verdicts"]["verdict"]
    assert verdicts["learned"] == "better" and verdicts["always half"] != "better"
    assert names["power"][0] > 90 and names["power"][-1] < 10


def test_the_guides_agent_trains_from_outside_the_package_and_reloads(cli, tmp_path):
    (block,) = re.findall(r"```sh\n(.*?)```", (PROJECT / "docs/custom_agents.md").read_text(), re.S)
    copy, train = block.replace("\\\n", " ").splitlines()
    subprocess.run(copy.replace("tf_offrl/", f"'{PROJECT}'/tf_offrl/"), shell=True, check=True)
    cli("train_offline", *shlex.split(train)[2:])
    assert type(tf_offrl.Run("runs/mine").settings).__module__ == "my_agent"
    subprocess.run(
        [*script("export_policy"), "--root_dir=runs/mine", "--output=policy"], check=True
    )
