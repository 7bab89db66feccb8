"""Keras objects as settings: kept as JSON, compared by it, and built afresh for each use."""

import contextlib
import json
import random
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError

_KEY = "keras_object"
_NAMING_KEYS = ("name", "keras_history", "input_layers", "output_layers")
# How a setting's name ends, and what it may then hold.
_KINDS = {
    "encoder": ("Layer", "a Keras model"),
    "optimizer": ("Optimizer", "a name or a Keras optimiser"),
    "learning_rate": ("LearningRateSchedule", "a number or a Keras schedule"),
}


class Template(dict[str, Any]):
    """A Keras object's JSON. Reading one runs nothing; only `build` does.

    `weights` are those of a pretrained model, and exist only in the process that was given it.
    """

    weights: list[np.ndarray] | None = None

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(json.dumps(self, sort_keys=True))

    def __str__(self) -> str:
        return self[_KEY]["class_name"]

    @property
    def config(self) -> dict[str, Any]:
        return self[_KEY]["config"]

    @property
    def lacks_weights(self) -> bool:
        return bool(self.get("pretrained")) and self.weights is None

    def build(self) -> Any:
        """Uses only classes that this process has defined, so a stored run imports nothing."""
        import keras

        classes = {}
        for module, entry in self.foreign_classes():
            name = entry["class_name"]
            found = _defined_class(module, name)
            if found is None:
                raise InputError(
                    f"The stored {self} needs the class {name} from the module {module}. Import "
                    "that module first or, if you trust the run, pass --trust_env_code."
                )
            classes[entry.get("registered_name") or name] = found
        _refuse_code(self, f"The stored {self}")
        try:
            return keras.saving.deserialize_keras_object(
                json.loads(json.dumps(self[_KEY])), classes
            )
        except (TypeError, ValueError, KeyError, AttributeError, NotImplementedError) as error:
            raise InputError(
                f"Keras cannot rebuild {self} from its get_config(): {str(error).splitlines()[0]}"
            ) from error

    def foreign_classes(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for entry in _objects_in(self):
            module = entry["module"] or "__main__"
            if module.partition(".")[0] not in ("keras", "builtins"):
                yield module, entry


def as_template(name: str, value: Any) -> Any:
    """The value as a `Template`, if it is a Keras object, a factory of one, or its JSON."""
    if isinstance(value, Mapping) and _KEY in value:
        return value if isinstance(value, Template) else Template(value)
    kind = next((kind for ending, kind in _KINDS.items() if name.endswith(ending)), None)
    if kind and callable(value) and not _is_keras(value):
        value = value()  # Now, while gin still holds the factory's bindings.
    if not _is_keras(value):
        return value
    if kind and kind[0] not in [base.__name__ for base in type(value).__mro__]:
        raise InputError(f"{name} must be {kind[1]}, not {type(value).__name__}.")
    keras = sys.modules["keras"]
    try:
        stored = json.loads(json.dumps(keras.saving.serialize_keras_object(value)))
    except (TypeError, ValueError, NotImplementedError) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{name} cannot be stored. Give it a get_config(): {reason}") from error
    stored.pop("compile_config", None)
    template = Template({_KEY: _with_stable_names(stored)})
    _refuse_code(template, name)
    if isinstance(value, keras.Optimizer):
        template.config.pop("name", None)
    if isinstance(value, keras.Layer) and not _is_untrained(value):
        template["pretrained"], template.weights = True, value.get_weights()
    return template


def foreign_modules(templates: Mapping[str, Template]) -> list[str]:
    """The modules that define the user's own classes."""
    modules = {module for one in templates.values() for module, _ in one.foreign_classes()}
    return sorted(module for module in modules if not module.startswith("tf_offrl."))


def first_difference(old: Any, new: Any) -> tuple[str, Any, Any]:
    """The path to the first place where two stored objects differ, and their values there."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return "", _brief(old), _brief(new)
    key = next(key for key in (*old, *new) if old.get(key) != new.get(key))
    path, *values = first_difference(old.get(key), new.get(key))
    return ("" if key in (_KEY, "config") else f".{key}") + path, values[0], values[1]


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras gives each unseeded layer a seed from Python's generator, as the layer is made."""
    before = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)


def layers_in(layer: Any) -> Iterator[Any]:
    """The layer, and every layer inside it."""
    import keras

    yield layer
    held = [value for name, value in vars(layer).items() if not name.startswith("_")]
    for child in keras.tree.flatten([list(getattr(layer, "layers", ())), held]):
        if isinstance(child, keras.Layer) and child is not layer:
            yield from layers_in(child)


def _brief(value: Any) -> Any:
    if isinstance(value, dict):
        return value.get(_KEY, value).get("class_name", value)
    return [_brief(entry) for entry in value] if isinstance(value, list) else value


def _storable_bases() -> tuple[type, ...]:
    keras = sys.modules["keras"]
    return (
        *(keras.Layer, keras.Optimizer, keras.optimizers.schedules.LearningRateSchedule),
        *(keras.Initializer, keras.Regularizer, keras.constraints.Constraint),
    )


def _is_keras(value: Any) -> bool:
    return "keras" in sys.modules and isinstance(value, _storable_bases())


def _defined_class(module: str, name: str) -> type | None:
    """The newest, since a notebook defines a class again at each run of its cell."""
    found, waiting = None, list(_storable_bases())
    while waiting:
        candidate = waiting.pop(0)
        waiting += candidate.__subclasses__()
        if (candidate.__module__, candidate.__name__) == (module, name):
            found = candidate
    return found


def _objects_in(stored: Any, key: str = "module") -> Iterator[dict[str, Any]]:
    if isinstance(stored, dict) and "class_name" in stored and key in stored:
        yield stored
    if isinstance(stored, dict | list):
        for child in stored.values() if isinstance(stored, dict) else stored:
            yield from _objects_in(child, key)


def _refuse_code(template: Template, name: str) -> None:
    if any(
        entry["class_name"] in ("Lambda", "__lambda__") for entry in _objects_in(template, "config")
    ):
        raise InputError(
            f"{name} holds a Lambda, which can be stored only as code. Write it as a keras.Layer."
        )


def _with_stable_names(stored: dict[str, Any]) -> dict[str, Any]:
    """Keras numbers its automatic names through the process, so `dense` is `dense_7` next time."""
    names: dict[str, str] = {}
    for entry in _objects_in(stored):
        name = entry["config"].get("name") if isinstance(entry["config"], dict) else None
        stem = re.sub(r"_\d+$", "", name or "")
        if name and stem.replace("_", "") in (entry["class_name"].lower(), "kerastensor"):
            names.setdefault(name, f"{stem}_{len(names)}")

    def renamed(value: Any, is_name: bool = False) -> Any:
        if isinstance(value, dict):
            return {key: renamed(v, is_name or key in _NAMING_KEYS) for key, v in value.items()}
        if isinstance(value, list):
            return [renamed(entry, is_name) for entry in value]
        return names.get(value, value) if is_name and isinstance(value, str) else value

    return renamed(stored)


def _is_untrained(model: Any) -> bool:
    """Whether each weight is still what an initialiser drew. Those repeat their draws."""
    keras = sys.modules["keras"]
    fresh = set()
    for layer in layers_in(model):
        initializers = [v for v in vars(layer).values() if isinstance(v, keras.Initializer)]
        for weight in layer.weights if initializers else ():
            value = weight.numpy()
            for initializer in initializers:
                with contextlib.suppress(ValueError):  # It may belong to a weight of another rank.
                    if np.array_equal(initializer(weight.shape, weight.dtype), value):
                        fresh.add(id(weight))
    return all(id(weight) in fresh for weight in model.weights)
