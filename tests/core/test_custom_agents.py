"""An agent from outside either trains rightly, or is told what is wrong."""

import ast
import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_offrl as rl
from tests.support import PROJECT, close, plain_task, set_up, toy_dataset
from tf_offrl import custom
from tf_offrl.core import agent_checks
from tf_offrl.core.building import make_agent


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mine(custom.AgentSettings):
    train_steps: int = custom.with_default(custom.AgentSettings, "train_steps", 4)
    actor_learning_rate: float = custom.setting(0.1, "Learning rate.")

    def build(self, task, seed):
        return self.agent_class(self)


class Plain(custom.Agent):
    def __init__(self, settings):
        self.settings, self.actor = settings, self.network()
        self.actor_optimizer = settings.optimizer_for("actor", self.actor)

    def network(self):
        return keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])

    def phases(self):
        return [custom.Phase("main", 4, custom.TransitionRequest(8), self.update)]

    def policies(self):
        return {"main": custom.Policy.stateless(lambda seen, key: self.actor(seen))}

    def loss(self, batch):
        return tf.reduce_mean((self.actor(batch.observation, training=True) - batch.action) ** 2)

    def update(self, batch, key, step):
        return custom.minimize(self.actor_optimizer, lambda: (self.loss(batch), {}))


def settings_of(agent_class, base=Mine, **chosen):
    return type("Mine", (base,), {"agent_class": agent_class})(**chosen)


def start(agent_class, **chosen):
    return set_up(settings_of(agent_class, **chosen), toy_dataset(), jit_compile=False)


class Counter(tf.Module):
    def __init__(self):
        self._count = tf.Variable(0.0)


class WithEverything(Plain):
    """A tf.Module, an unbuilt plain optimiser, and layers with seeds and moving statistics."""

    def __init__(self, settings):
        super().__init__(settings)
        self.target, self.counter = self.network(), Counter()
        self.offset, self.plain = keras.Variable(1.0), keras.optimizers.Adam(0.1)

    def network(self):
        layers = keras.layers
        hidden = [layers.Reshape((3, 1)), layers.GRU(4), layers.BatchNormalization()]
        return keras.Sequential([keras.Input((3,)), *hidden, layers.Dropout(0.5), layers.Dense(2)])

    def update(self, batch, key, step):
        self.counter._count.assign_add(1.0)
        self.plain.apply([tf.reduce_mean(batch.reward)], [self.offset])
        custom.blend(self.target, self.actor, 0.5)
        return super().update(batch, key, step)


def test_all_state_is_seeded_and_resumes_exactly():
    unbroken = start(WithEverything)
    halfway, end = (unbroken.train(stop).learner.snapshot() for stop in (2, 4))
    np.testing.assert_equal(start(WithEverything).train().learner.snapshot(), end)
    resumed = start(WithEverything)
    resumed.learner.restore(halfway)
    np.testing.assert_equal(resumed.learner.snapshot(), halfway)
    np.testing.assert_equal(resumed.train().learner.snapshot(), end)
    assert resumed.agent.counter._count.numpy() == 4


def test_state_that_1_0_0_left_out_is_named_and_the_run_still_opens(capsys):
    setup = start(WithEverything)
    setup.learner.restore({k: v for k, v in setup.learner.snapshot().items() if "/held/" not in k})
    assert "does not hold agent/counter" in capsys.readouterr().err


def test_regularisers_count():
    class Regularised(Plain):
        def network(self):
            l2 = keras.regularizers.L2(0.5)
            dense = keras.layers.Dense(2, kernel_initializer="ones", kernel_regularizer=l2)
            return keras.Sequential([keras.Input((3,)), dense])

        def loss(self, batch):
            return 0 * super().loss(batch)

    close(start(Regularised, optimizer="sgd").train(1).agent.actor.get_weights()[0], 0.9)


class Unbuilt(Plain):
    def network(self):
        return keras.Sequential([keras.layers.Dense(2)])


class BuiltLate(Plain):
    def __init__(self, settings):
        super().__init__(settings)
        self.extra = keras.layers.Dense(1)

    def loss(self, batch):
        return super().loss(batch) + tf.reduce_mean(self.extra(batch.observation))


class HiddenState(Plain):
    def __init__(self, settings):
        super().__init__(settings)
        count = tf.Variable(0.0, name="hidden_count")
        self.tick = lambda: count.assign_add(1.0)

    def update(self, batch, key, step):
        return super().update(batch, key, step) | {"count": self.tick()}


class HiddenNetwork(Plain):
    def __init__(self, settings):
        self.actor_optimizer = settings.optimizer_for("actor", self.network())


class PlainOptimiser(Plain):
    def __init__(self, settings):
        super().__init__(settings)
        self.actor_optimizer = keras.optimizers.Adam()


@pytest.mark.parametrize(
    ("agent_class", "message"),
    [
        (Unbuilt, "has no weights yet"),
        (BuiltLate, "extra.* was made during an update"),
        (HiddenState, "changes the variable hidden_count"),
        (HiddenNetwork, "not an attribute of the agent"),
        (PlainOptimiser, "settings.optimizer_for"),
    ],
)
def test_mistakes_are_refused(agent_class, message):
    with pytest.raises(rl.InputError, match=message):
        start(agent_class).train()


def test_an_encoder_that_nothing_uses_is_refused():
    with pytest.raises(rl.InputError, match="encoder would have no effect"):
        start(Plain, encoder=keras.layers.Dense(2))


def test_a_discount_that_never_reaches_the_batches_is_pointed_out(capsys):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Discounted(Mine):
        discount: float = custom.setting(0.9, "Discount.")

    setup = start(Plain, base=Discounted)
    agent_checks.introduce(setup.agent, setup.agent.settings)
    assert "batch.bootstrap is 1" in capsys.readouterr().err


def test_a_subclass_may_give_a_shared_setting_another_default():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Stacked(Mine):
        frame_stack: int = custom.setting(3, "It needs to see speeds.")

    assert start(Plain, base=Stacked).agent.run_options.history.frames == 3


def test_awac_uses_only_public_names_and_the_reference_lists_them_all():
    tree = ast.parse((PROJECT / "tf_offrl/agents/awac.py").read_text())
    imports = [ast.unparse(n) for n in ast.walk(tree) if isinstance(n, ast.Import | ast.ImportFrom)]
    assert [line for line in imports if "tf_offrl" in line] == ["from tf_offrl import custom"]
    attributes = [n for n in ast.walk(tree) if isinstance(n, ast.Attribute)]
    assert {n.attr for n in attributes if ast.unparse(n.value) == "custom"} <= set(custom.__all__)
    reference = (PROJECT / "docs/api.md").read_text()
    assert not [name for name in (*custom.__all__, *rl.__all__) if f"`{name}" not in reference]


def test_our_layers_are_ordinary_keras_layers(tmp_path, capsys):
    stack = [
        custom.Conv2D(1, 2, 2, 2),
        keras.layers.Flatten(),
        custom.MLP(8, [3], 1, layer_norm=True),
    ]
    model, images = keras.Sequential([keras.Input((4, 4, 1)), *stack]), np.ones((2, 4, 4, 1))
    model.compile("sgd", "mse", jit_compile=False)
    before = model(images, training=True)
    model.fit(images, np.full(2, 9.0), verbose=0)
    model.save("model.keras")
    assert (model(images) > before).numpy().all()
    close(keras.saving.load_model("model.keras")(images), model(images))
    settings = rl.TD3BC(critic_layers=(4,), critic_layer_norm=False)
    make_agent(settings, plain_task(), 0).critics.summary()
    assert capsys.readouterr().out.split()[-1] == "34"
