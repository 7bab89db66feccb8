"""Gin as its own manual describes it: modules, scopes, macros and includes."""

import re
import sys
from pathlib import Path

import pytest

import tf_offrl as rl
from tf_offrl.config import gin_reader

OWN_MODULE = """
import gin

gin.enter_interactive_mode()

@gin.configurable
def unit(size=1):
    return size

@gin.configurable
def widths(depth=1):
    return (unit(),) * depth

gin.exit_interactive_mode()

def plain(n=3):
    return n
"""


@pytest.fixture(autouse=True)
def own_module(monkeypatch):
    Path("own_nets.py").write_text(OWN_MODULE)
    monkeypatch.setattr(sys, "path", [*sys.path])


def parse(text, *bindings):
    Path("top.gin").write_text(f"import own_nets\nExperiment.agent = @tf_offrl.TD3BC()\n{text}")
    experiment, flat = gin_reader.parse_and_flatten(["top.gin"], bindings)
    assert gin_reader.parse(base=flat).agent == experiment.agent
    return experiment.agent


def test_names_may_carry_their_package_or_module():
    agent = parse(
        "import tf_offrl\nimport own_nets as nets\n"
        "tf_offrl.TD3BC.batch_size = @nets.plain()\nown_nets.plain.n = 7\n"
        "TD3BC:\n  alpha = 3\n"
    )
    assert (agent.batch_size, agent.alpha) == (7, 3)


def test_scopes_and_scoped_macros_reach_the_users_functions():
    agent = parse(
        "TD3BC.actor_layers = @actor/widths()\nTD3BC.critic_layers = @critic/own_nets.widths()\n"
        "actor/SIZE = 5\ncritic/SIZE = 6\nwidths.depth = 9\n"
        "actor/widths.depth = 2\ncritic/widths.depth = 3\n"
        "actor/unit.size = %actor/SIZE\ncritic/unit.size = %critic/SIZE\n"
    )
    assert (agent.actor_layers, agent.critic_layers) == ((5, 5), (6, 6, 6))


def test_a_base_files_function_may_be_replaced():
    agent = parse("TD3BC.actor_layers = @widths()\nwidths.depth = 2", "TD3BC.actor_layers=(4,)")
    assert agent.actor_layers == (4,)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("widths.depth = 2", "nothing calls widths"),
        ("TD3BC.actor_layers = @a/widths()\nb/widths.depth = 2", "The scope b/ has no effect"),
        ("a/SIZE = 2", "nothing uses a/SIZE"),
        ("wrong.TD3BC.alpha = 2", "Nothing is called wrong.TD3BC"),
        ("include 'top.gin'", "includes itself"),
    ],
)
def test_what_would_do_nothing_is_still_refused(text, message):
    with pytest.raises(rl.InputError, match=re.escape(message)):
        parse(text)


def test_includes_are_found_from_the_working_folder():
    Path("configs").mkdir()
    Path("configs/bc.gin").write_text("include 'bc.gin'\nBC.batch_size = 9")
    Path("configs/top.gin").write_text("include 'configs/bc.gin'")
    assert gin_reader.parse(["configs/top.gin"]).agent.batch_size == 9


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["é", "温度 ± °C/Журнал"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_files_as_editors_save_them(encoding, name, end):
    Path("a.gin").write_bytes(f"# Mine{end}Experiment.dataset = '{name}'{end}".encode(encoding))
    assert gin_reader.parse(["a.gin"]).dataset == name


def test_keras_objects_are_built_with_their_scoped_bindings():
    agent = parse(
        "TD3BC.optimizer = @keras.optimizers.AdamW()\nAdamW.clipnorm = 2.0\n"
        "TD3BC.actor_learning_rate = @CosineDecay\n"
        "CosineDecay.initial_learning_rate = 0.5\nCosineDecay.decay_steps = 9\n"
        "TD3BC.encoder = @keras.Sequential()\nSequential.layers = [@a/Dense(), @b/Dense()]\n"
        "a/Dense.units = 3\nb/keras.layers.Dense.units = 4\n"
    )
    assert agent.optimizer.config["clipnorm"] == 2
    assert agent.actor_learning_rate.config["decay_steps"] == 9
    assert [layer.units for layer in agent.encoder.build().layers] == [3, 4]
