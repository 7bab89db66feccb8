from pathlib import Path

import onnxruntime
import tensorflow as tf

from tf_offrl.export import checking, tflite
from tf_offrl.export.guards import Guarded


def check_export(writer, user_policy, path, tolerance=1e-4):
    guarded = Guarded(user_policy)
    inputs = writer.save(guarded, path)
    assert checking.largest_difference(guarded, writer.reload(guarded, path, inputs)) < tolerance


def caller(kind, path):
    """From named inputs to named outputs, in the order in which the runtime lists them."""
    if kind == "onnx":
        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True))
    if kind == "tflite":
        return tflite.open_interpreter(Path(path)).get_signature_runner()
    loaded = tf.saved_model.load(path)

    def call(**inputs):  # TensorFlow's flat outputs go by sorted name.
        if kind == "saved_model":
            found = loaded.signatures["serving_default"](**inputs)
        else:
            from tf_agents.trajectories import restart

            step = loaded.action(
                restart(tf.constant(inputs["observation"]), len(inputs["observation"]))
            )
            found = {"action": step.action, **step.info}
        return {name: value.numpy() for name, value in sorted(found.items())}

    return call
