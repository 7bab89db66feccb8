"""The quicker ways to do an update give what the plain ways do."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_offrl
from tests.gpu_checks import operations
from tests.support import KEY, close, set_up, toy_dataset
from tf_offrl.core.updates.optimize import apply
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.networks.layers import Dense


@pytest.mark.parametrize("kind", ["adam", "adamw"])
def test_adam_as_one_operation_steps_as_keras_does(kind):
    ours, theirs = (Dense(3, 2, np.random.default_rng(0)) for _ in range(2))
    optimizer = Optimizer(kind, ours, 0.1, clipnorm=1.0, decay_steps=5)
    stock = type(optimizer.keras_optimizer).from_config(optimizer.keras_optimizer.get_config())
    for key in KEY.split(3):
        gradients = [key.normal(variable.shape) for variable in ours.variables]
        apply(optimizer, gradients)
        stock.apply(gradients, theirs.variables)
    for pair in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        close(*pair)


@pytest.fixture
def global_policy():
    yield keras.mixed_precision.set_global_policy
    keras.mixed_precision.set_global_policy("float32")


def test_mixed_precision_rounds_the_large_products_of_updates_alone(global_policy):
    def trained(**options):
        settings = tf_offrl.BC(train_steps=3, batch_size=8, actor_layers=(32, 32), **options)
        setup = set_up(settings, toy_dataset(), jit_compile=False).train()
        nodes = [node for node, _ in operations(setup.learner.current().steps[0])]
        dtypes = {tf.as_dtype(node.attr["T"].type).name for node in nodes if node.op == "MatMul"}
        assert {variable.dtype for variable in setup.agent.actor.variables} == {"float32"}
        return dtypes, setup.learner.take_metrics()

    global_policy("mixed_bfloat16")
    (mixed, found), (full, expected) = trained(), trained(dtype_policy="float32")
    assert mixed == {"bfloat16", "float32"} and full == {"float32"}
    assert found != expected and found == pytest.approx(expected, rel=0.02)
    global_policy("mixed_float16")
    with pytest.raises(tf_offrl.InputError, match="Use mixed_bfloat16"):
        trained()
