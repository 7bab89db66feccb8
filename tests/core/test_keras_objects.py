"""Encoders, optimisers and schedules from Keras, in Python and through gin."""

import dataclasses
import json
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, optimizers

import tf_offrl as rl
from tests.support import PROJECT, close, plain_task, set_up, toy_dataset
from tests.tiny_agents import case, tiny
from tf_offrl.config import gin_reader, stored_config
from tf_offrl.core import units
from tf_offrl.core.building import make_agent
from tf_offrl.core.task import Normalization
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.data.statistics import describe_task
from tf_offrl.training.strategies import make_strategy

QUIET = {"jit_compile": False, "save_freq": 3}
NETS = """
import gin, keras

@keras.saving.register_keras_serializable("mine")
class Doubling(keras.Layer):
    def call(self, inputs):
        return 2 * inputs

@gin.configurable
def small(width=3):
    return keras.Sequential([keras.layers.Dense(width, "gelu")])

@gin.configurable
def doubled():
    return keras.Sequential([keras.layers.Dense(4), Doubling()])
"""


def stock():
    return {
        "encoder": keras.Sequential([layers.Dense(5, "gelu")]),
        "optimizer": optimizers.AdamW(global_clipnorm=1.0),
        "critic_learning_rate": optimizers.schedules.CosineDecay(3e-3, 10),
    }


def final_bytes(root_dir):
    return next(root_dir.glob("checkpoints/ckpt-6.data*")).read_bytes()


def encoder_weights(settings, seed=0, dataset=None):
    agent = make_agent(settings, describe_task(dataset or toy_dataset(), settings), seed)
    return [n.encoder.get_weights() for n in (agent.actor.mlp, agent.critics, agent.target_critics)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bear", "brac_dual", "qgpo", "fqf"])
def test_python_and_gin_train_alike_resume_exactly_and_load_elsewhere(name, cli, tmp_path):
    settings, dataset, _ = case(name)
    agent = type(settings).__name__
    run = rl.train(dataclasses.replace(settings, **stock()), dataset, "python", save_freq=3)
    unbroken = final_bytes(run.root_dir)
    (run.root_dir / "checkpoints/ckpt-6.index").unlink()
    rl.train(dataclasses.replace(settings, **stock()), dataset, "python", save_freq=3)
    assert final_bytes(run.root_dir) == unbroken

    (tmp_path / "stock_nets.py").write_text(NETS)
    plain = stored_config.to_gin(dataclasses.replace(run.experiment, agent=settings))
    (tmp_path / "mine.gin").write_text(
        f"""import stock_nets\n{plain}
{agent}.encoder = @stock_nets.small()
small.width = 5
{agent}.optimizer = @keras.optimizers.AdamW()
AdamW.global_clipnorm = 1.0
{agent}.critic_learning_rate = @keras.optimizers.schedules.CosineDecay
CosineDecay.initial_learning_rate = 3e-3
keras.optimizers.schedules.CosineDecay.decay_steps = 10
"""
    )
    for source in ("mine.gin", "python/config.gin"):
        assert gin_reader.parse([source]).agent == run.settings
    through_gin = rl.train(gin_reader.parse(["mine.gin"]).agent, dataset, "gin")
    assert final_bytes(through_gin.root_dir) == unbroken

    cli("export_policy", "--root_dir=gin", "--output=policy")
    program = "import tf_offrl; print(tf_offrl.load_policy('python')([1, 2, 3]).tolist())"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    close(json.loads(printed.stdout), run.policy()([1, 2, 3]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda: {"optimizer": optimizers.AdamW(global_clipnorm=2.0)},
            "global_clipnorm was 1.0 and is now 2.0",
        ),
        (
            lambda: {"encoder": keras.Sequential([layers.Dense(6, "gelu")])},
            "units was 5 and is now 6",
        ),
        (lambda: {"critic_learning_rate": 0.1}, "was 'CosineDecay' and is now 0.1"),
    ],
)
def test_a_changed_object_is_refused_on_resume_by_what_changed(change, message):
    rl.train(tiny(rl.QRDQN, train_steps=1, **stock()), toy_dataset(discrete=True), "run", **QUIET)
    with pytest.raises(rl.InputError, match=message):
        rl.train(
            tiny(rl.QRDQN, train_steps=1, **stock() | change()),
            toy_dataset(discrete=True),
            "run",
            **QUIET,
        )


@pytest.mark.parametrize("built", [False, True])
def test_each_network_gets_its_own_copy_from_the_runs_seed(built):
    def settings():
        model = keras.Sequential(
            [*[keras.Input((3,))] * built, layers.Dense(4), layers.LayerNormalization()]
        )
        return tiny(rl.TD3BC, encoder=model)

    actor, critics, targets = encoder_weights(settings())
    np.testing.assert_equal([actor, critics, critics], encoder_weights(settings()))
    np.testing.assert_equal(critics, targets)
    assert (actor[0] != critics[0]).all() and (
        actor[0] != encoder_weights(settings(), 1)[0][0]
    ).all()


def test_pretrained_weights_are_copied_and_frozen_ones_stay(tmp_path):
    model = keras.Sequential(
        [keras.Input((3,)), layers.Dense(2), layers.BatchNormalization(), layers.Dropout(0.5)]
    )
    model.layers[0].kernel.assign(np.arange(6.0).reshape(3, 2))
    model.trainable = False
    run = rl.train(tiny(rl.BC, encoder=model), toy_dataset(), "run", **QUIET)
    np.testing.assert_equal(
        run.load_agent()[0].actor.mlp.encoder.get_weights(), model.get_weights()
    )
    with pytest.raises(rl.InputError, match="had pretrained weights"):
        rl.train(run.settings, toy_dataset(), "again", **QUIET)


def test_a_users_class_is_imported_only_with_consent(cli, tmp_path, monkeypatch):
    (tmp_path / "doubling_nets.py").write_text(NETS.replace("@gin.configurable\n", ""))
    monkeypatch.syspath_prepend(tmp_path)
    run = rl.train(
        tiny(rl.BC, encoder=__import__("doubling_nets").doubled), toy_dataset(), "run", **QUIET
    )
    command = [
        sys.executable,
        PROJECT / "run/export_policy.py",
        "--root_dir=run",
        "--output=policy",
    ]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode == 2 and "Doubling from the module doubling_nets" in refused.stderr
    subprocess.run([*command, "--trust_env_code"], check=True)
    loaded = tf.saved_model.load("policy")
    served = loaded.act(tf.ones((1, 3)))["action"]
    close(served[0], run.policy()([1, 1, 1]))


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        (
            lambda: {"encoder": keras.Sequential([layers.Dense(2), layers.Dropout(0.1)])},
            "Dropout layer",
        ),
        (
            lambda: {"encoder": keras.Sequential([layers.BatchNormalization()])},
            "BatchNormalization",
        ),
        (
            lambda: {
                "encoder": keras.Sequential([layers.Reshape((3, 1)), layers.GRU(2, dropout=0.1)])
            },
            "GRU",
        ),
        (lambda: {"encoder": keras.Sequential([layers.Lambda(lambda x: x)])}, "holds a Lambda"),
        (
            lambda: {"encoder": keras.Sequential([layers.Conv2D(2, 3)])},
            r"observations of shape \[3\]",
        ),
        (lambda: {"encoder": optimizers.Adam()}, "must be a Keras model"),
        (lambda: {"encoder": "cnn"}, "must be a Keras model"),
        (lambda: {"actor_learning_rate": optimizers.Adam()}, "a number or a Keras schedule"),
        (lambda: {"optimizer": optimizers.Adam(use_ema=True)}, "use_ema"),
        (lambda: {"default_policy": "mian"}, "Did you mean main"),
    ],
)
@pytest.mark.filterwarnings("ignore:The object being serialized")
def test_what_cannot_work_is_refused_by_name(chosen, message):
    with pytest.raises(rl.InputError, match=message):
        make_agent(tiny(rl.TD3BC, **chosen()), plain_task(3), 0)


@pytest.mark.parametrize(
    ("chosen", "rates"),
    [
        (lambda: {"optimizer": optimizers.AdamW(clipnorm=1)}, [3e-4, 3e-4]),
        (lambda: {"optimizer": optimizers.Adam(0.2)}, [0.2, 0.2]),
        (lambda: {"optimizer": optimizers.Adam(0.2), "actor_learning_rate": 0.1}, [0.1, 0.2]),
        (lambda: {"actor_optimizer": optimizers.SGD(0.2), "actor_learning_rate": 0.1}, [0.2, 3e-4]),
        (lambda: {"actor_optimizer": optimizers.SGD(), "actor_learning_rate": 0.1}, [0.1, 3e-4]),
        (lambda: {"critic_optimizer": optimizers.Adam(1e-3)}, [3e-4, 1e-3]),
        (
            lambda: {"optimizer": optimizers.Adam(optimizers.schedules.CosineDecay(0.2, 9))},
            [0.2, 0.2],
        ),
    ],
)
def test_the_most_particular_learning_rate_wins(chosen, rates):
    agent = make_agent(tiny(rl.TD3BC, **chosen()), plain_task(), 0)
    close(
        [agent.actor_optimizer.learning_rate(), agent.critic_optimizer.learning_rate()], rates, 1e-7
    )


def test_adamws_decay_is_a_setting_and_is_announced(capsys):
    run = rl.train(
        tiny(rl.BC, train_steps=1, optimizer="adamw", adamw_decay=0.1),
        toy_dataset(),
        "run",
        **QUIET,
    )
    assert "weight decay of 0.1" in capsys.readouterr().err
    assert run.build_agent().actor_optimizer.keras_optimizer.weight_decay == 0.1


def test_clipping_and_accumulation():
    sgd = optimizers.SGD(1.0, global_clipnorm=2.0, gradient_accumulation_steps=2)
    agent = make_agent(tiny(rl.BC, alpha_optimizer=sgd), plain_task(), 0)
    values = []
    for slope in (0.5, 1.5, 30, 50):
        minimize(agent.entropy_optimizer, lambda slope=slope: (slope * agent.alpha_entropy(), {}))
        values.append(float(agent.alpha_entropy()))
    close(values, [1, 0, 0, -2])


@pytest.mark.contract
def test_replicas_clip_and_accumulate_as_one_device_does():
    optimizer = optimizers.AdamW(
        0.01, 0.1, epsilon=1e-3, global_clipnorm=0.1, gradient_accumulation_steps=2
    )
    gru = keras.Sequential([layers.Reshape((3, 1)), layers.GRU(2, kernel_regularizer="l2")])
    settings = tiny(rl.QRDQN, n_quantiles=2, optimizer=optimizer, encoder=gru, update_freq=1)
    single, mirrored = (
        set_up(settings, toy_dataset(discrete=True), strategy=strategy).train().learner.snapshot()
        for strategy in (None, make_strategy("mirrored", jit_compile=True))
    )
    for name, value in single.items():
        close(mirrored[name], value)


class ByName(keras.Model):
    def call(self, inputs):
        return keras.ops.mean(inputs["camera"], axis=(1, 2))


def named_inputs(container):
    joints, camera = keras.Input((3,), name="joints"), keras.Input((8, 8, 2), name="camera")
    inputs = {"joints": joints, "camera": camera} if container is dict else [joints, camera]
    return keras.Model(
        inputs, layers.Concatenate()([layers.GlobalAveragePooling2D()(camera), joints])
    )


@pytest.mark.parametrize(
    ("model", "features"),
    [
        (lambda: keras.Sequential([layers.GlobalAveragePooling2D()]), [0.2, 1, 7, 8, 9]),
        (lambda: named_inputs(dict), [0.2, 1, 7, 8, 9]),
        (lambda: named_inputs(list), [0.2, 1, 7, 8, 9]),
        (ByName, [0.2, 1]),
    ],
)
def test_an_encoder_gets_scaled_images_with_channels_last(model, features):
    setup = set_up(tiny(rl.TD3BC, encoder=model()), toy_dataset(camera=True))
    assert tiny(rl.TD3BC, encoder=model()) == setup.agent.settings
    task = dataclasses.replace(setup.task, normalization=Normalization())
    camera = np.repeat([51.0, 255.0], 64)
    seen = units.observation_to_agent(task, tf.constant([[*camera, 7, 8, 9]]))
    close(
        setup.agent.critics.encoder(setup.agent.run_options.history.join(task, [seen])), [features]
    )
