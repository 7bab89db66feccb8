import re

import pytest

import tf_offrl as rl
from tests.support import PROJECT, toy_dataset
from tf_offrl.config import gin_reader, stored_config
from tf_offrl.data.statistics import describe_task

FILES = sorted(
    p.relative_to(PROJECT).as_posix()
    for p in PROJECT.glob("gin_configs/**/*.gin")
    if p.stem != "reporting"
)


@pytest.mark.parametrize("name", FILES)
def test_every_shipped_file_builds_and_survives_being_stored(name):
    experiment = gin_reader.parse([name], online=True)
    agent = experiment.agent
    dataset = toy_dataset(discrete=not agent.takes_continuous_actions, goals="maze" in name)
    assert (
        sum(phase.length for phase in agent.build(describe_task(dataset, agent), 0).phases())
        == agent.train_steps
    )
    assert gin_reader.parse(base=stored_config.to_gin(experiment), online=True) == experiment
    assert "quick" not in name or experiment.dataset.startswith("example/")


def test_later_wins_and_includes_are_relative(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/base.gin").write_text(
        "include 'gin_configs/bc.gin'\nWIDE = (9,)\nBC.actor_layers = %WIDE\nBC.batch_size = 1\n"
    )
    (tmp_path / "mine/top.gin").write_bytes(
        "include 'base.gin'\r\nBC.batch_size = 2\r\nExperiment.seed = 5".encode("utf-8-sig")
    )
    experiment = gin_reader.parse(["mine/top.gin"])
    assert (experiment.agent.batch_size, experiment.agent.actor_layers, experiment.seed) == (
        2,
        (9,),
        5,
    )
    experiment = gin_reader.parse(["mine/top.gin"], ["BC.batch_size=3"], {"Experiment.seed": 0})
    assert (experiment.agent.batch_size, experiment.seed) == (3, 0)
    assert rl.BC().batch_size == 256  # Plain Python never sees bindings.


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("BRACDual.alpah=1", "Did you mean alpha?"),
        ("BRACDuel.alpha=1", "Did you mean BRACDual?"),
        ("BEAR.mmd_sigma=1", "has no effect, because the agent is BRACDual"),
        ("Online.warmup=1", "this run is offline"),
        ("train/BRACDual.alpha=1", "The scope train/ has no effect"),
        ("alpha=1", "nothing uses alpha"),
        ("BRACDual.alpha=%ALPHA", "never given a value"),
        ("BRACDual.divergence_name=kl", "with text in quotes"),
        ("BRACDual.actor_layers=(1,", "Write Name.setting=value"),
        ("BRACDual.alpha=-1", "must be at least 0"),
        ("Experiment.agent='bear'", "must be an algorithm's settings"),
        ("Experiment.agent=@BAER()", "Did you mean BEAR?"),
        ("import no_such_module", "Cannot import no_such_module"),
    ],
)
def test_a_binding_that_would_not_work_is_refused(binding, message):
    with pytest.raises(rl.InputError, match=re.escape(message)) as caught:
        gin_reader.parse(["brac_dual.gin"], [binding])
    assert "\n" not in str(caught.value)
