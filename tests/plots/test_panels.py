from pathlib import Path

import pytest

from tf_offrl.plots.panels import panels

INSPECT = ["inspect_data", "--dataset=log.csv"]


@pytest.fixture(autouse=True)
def log_whose_returns_differ_only_by_rounding():
    episodes = [[0.2, 0.7, 0.3, 0.1], [0.1, 0.2, 0.3, 0.7], [0.1, 0.7, 0.3, 0.2]]
    rows = [
        f"{episode},1e20,{step / 10},{reward}\n"
        for episode, rewards in enumerate(episodes)
        for step, reward in enumerate(rewards)
    ]
    Path("log.csv").write_text("episode,obs,action,reward\n" + "".join(rows))


@pytest.mark.parametrize("name", ["data.png", "data.PDF", "data.svg"])
def test_a_picture_replaces_our_own_and_no_other(cli, name):
    Path(name).write_text("mine")
    assert "cannot show that it drew it" in cli(*INSPECT, f"--plot={name}", status=2).err
    assert Path(name).read_text() == "mine"
    Path(name).unlink()
    for _ in range(2):
        cli(*INSPECT, f"--plot={name}")
    assert Path(name).stat().st_size > 5000


def test_a_run_draws_beside_someone_elses_picture(cli, copy):
    Path("run/curves.png").write_text("mine")
    assert "run/curves-2.png" in cli(*copy).err
    assert Path("run/curves.png").read_text() == "mine"


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_name_that_no_font_has_gives_no_warning():
    with panels(Path("a.png"), 1) as (panel,):
        panel.set_title("温度 तापमान")
    assert Path("a.png").stat().st_size > 1000
