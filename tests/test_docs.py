"""The manual's own commands and examples."""

import importlib
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tf_offrl
from tests.support import PROJECT, script

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_gin_files_exist(page):
    text = page.read_text()
    prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        assert (linked := page.parent / (target or page.name)).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
    for name in re.findall(r"gin_configs/[\w/]+\.gin", text):
        assert (PROJECT / name).exists(), name


@pytest.mark.slow
def test_the_tutorial_ends_with_a_policy_that_holds_the_temperature(cli, tmp_path, monkeypatch):
    shutil.copytree(PROJECT / "docs/examples", tmp_path / "docs/examples")
    monkeypatch.syspath_prepend(tmp_path)
    text, printed, example = (PROJECT / "docs/tutorial.md").read_text(), {}, {}
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        importlib.invalidate_caches()
        if language == "python":
            exec(block, example)
            continue
        for _, program, *flags in map(shlex.split, block.splitlines()):
            if program.startswith("docs/"):
                heater = runpy.run_path(program, run_name="__main__")
            else:
                name = program.removeprefix("run/").removesuffix(".py")
                printed.setdefault(name, cli(name, *flags))
    assert "is better than the logging policy" in printed["improve"].err
    assert "Outside (C)" in printed["predict"].out and (tmp_path / "shadow.png").exists()
    assert "Deploy the candidate" in printed["judge_trial"].out
    assert json.loads((tmp_path / "heater.onnx.json").read_text())["verdict"] == "better"
    assert example["step"].valid and example["step"].in_range and example["power"] > 60

    def exported(readings):
        named = dict(zip(("Room (C)", "Outside (C)"), readings, strict=True))
        return list(example["policy"].act(named, incumbent=50).action.values())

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


def guide(language):
    text = (PROJECT / "docs/custom_agents.md").read_text()
    (block,) = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    return block


def test_the_guides_agent_trains_from_outside_the_package_and_reloads(cli, tmp_path):
    (tmp_path / "my_agent.py").write_text(guide("python"))
    cli("train_offline", *shlex.split(guide("sh").replace("\\\n", " "))[2:])
    assert type(tf_offrl.Run("runs/mine").settings).__module__ == "my_agent"
    subprocess.run(
        [*script("export_policy"), "--root_dir=runs/mine", "--output=policy"], check=True
    )


def test_the_guides_agent_learns_what_cloning_would_not(tmp_path, monkeypatch):
    (tmp_path / "my_agent.py").write_text(guide("python"))
    monkeypatch.syspath_prepend(tmp_path)
    mine = importlib.import_module("my_agent").Mine
    rng, small = np.random.default_rng(0), {"actor_layers": (32,), "critic_layers": (32, 32)}
    seen, actions = rng.uniform(-1, 1, (2, 2000, 1))
    rewards = -((actions - 0.5 * seen)[:, 0] ** 2)  # The logged actions ignore the observation.
    data = tf_offrl.Dataset.from_arrays(seen, actions, rewards, terminals=np.ones(2000))
    rates = {"actor_learning_rate": 3e-3, "critic_learning_rate": 3e-3}
    settings = mine(train_steps=1000, alpha=10, **small, **rates)
    policy = tf_offrl.train(settings, data, "run").policy()
    np.testing.assert_allclose(policy([[-0.8], [0.8]]), [[-0.4], [0.4]], atol=0.1)


def test_the_references_signatures_are_current():
    generator = runpy.run_path(str(PROJECT / "docs/signatures.py"))
    page = (PROJECT / "docs/api.md").read_text()
    assert page == generator["updated"](page), "Run: python docs/signatures.py"
    assert "class Scalar:\n    def __init__(self, value: float)" in page


def test_the_citation_is_of_this_release():
    citation = (PROJECT / "CITATION.cff").read_text()
    assert f"\nversion: {tf_offrl.__version__}\n" in citation


@pytest.mark.slow
def test_the_page_on_limits_ends_with_a_hotter_tank_that_stays_under_80(cli, tmp_path, monkeypatch):
    shutil.copytree(PROJECT / "docs/examples", tmp_path / "docs/examples")
    text = (PROJECT / "docs/limits.md").read_text()
    commands = list(map(shlex.split, re.findall(r"```sh\n(.*?)```", text, re.S)[0].splitlines()))
    plant = runpy.run_path(commands[0][1], run_name="__main__")
    for _, program, *flags in commands[1:]:
        cli(program.removeprefix("run/").removesuffix(".py"), *flags)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "serve", raising=False)
    exec(re.findall(r"```python\n(.*?)```", text, re.DOTALL)[0], example := {})
    assert example["usual"].within_limits and not example["too_hot"].within_limits
    assert example["too_hot"].action == {"Set point": 60, "Booster": "off"}

    rng, tank, price, temperatures = np.random.default_rng(1), 68.0, 1.0, []
    for _ in range(2000):
        action = example["policy"].act({"Tank (C)": tank, "Price": price}, unit="plant").action
        assert action["Booster"] in ("on", "off")
        tank = plant["step"](tank, action["Set point"], action["Booster"], rng)
        price = plant["next_price"](price, rng)
        temperatures.append(tank)
    print(f"The tank's mean was {np.mean(temperatures):.1f}, and its peak {max(temperatures):.1f}.")
    assert np.mean(temperatures) > 74 and max(temperatures) <= 80  # The operator's mean is 70.
