"""What a name in a gin file stands for. Each is registered with gin when it is first met."""

import dataclasses
import functools
import importlib
import sys
from collections.abc import Sequence
from typing import Any

import gin

from tf_offrl import callbacks
from tf_offrl.agents import AGENT_MODULES
from tf_offrl.base.errors import InputError, first_line, suggestion
from tf_offrl.core.agent_settings import AgentSettings

_OPTIMIZER_HOMES = ("tf.keras.optimizers", "tf.keras.optimizers.schedules")
# Some layers open the files that their arguments name, so these are for the user's own files.
_MODEL_HOMES = ("tf.keras", "tf.keras.layers", "tf.keras.regularizers", "tf.keras.initializers")


@dataclasses.dataclass(frozen=True)
class Named:
    """`selector` is how gin knows it, and `configurable` is it with gin's bindings applied."""

    selector: str
    configurable: Any


class Names:
    def __init__(self, sections: Sequence[type]) -> None:
        known = (*sections, callbacks.MLflow, callbacks.WandB)
        self._classes: dict[str, type] = {value.__name__: value for value in known}
        self._imported: dict[str, str] = {}  # From the name in the file to the module's own.

    def add_import(self, module_name: str, called: str, *, trusted: bool) -> None:
        try:
            module = importlib.import_module(module_name)
        except Exception as error:  # The user's module may fail in any way.
            raise InputError(f"Cannot import {module_name}: {first_line(error)}") from error
        for value in vars(module).values():
            if isinstance(value, type) and issubclass(value, AgentSettings):
                self._classes.setdefault(value.__name__, value)
        if trusted:
            self._imported[called] = module_name

    def find(self, selector: str, *, trusted: bool) -> Named:
        """An untrusted file reaches only what is registered already, and Keras's optimisers."""
        prefix, _, name = selector.rpartition(".")
        module = self._imported.get(prefix, prefix)
        found = (
            self._own(module, name)
            or _in_gin(selector)
            or _in_gin(f"{module}.{name}".lstrip("."))
            or _in_keras(module, name, _OPTIMIZER_HOMES + _MODEL_HOMES * trusted)
        )
        if found is None and trusted and module in self._imported.values():
            if callable(target := getattr(importlib.import_module(module), name, None)):
                found = _registered(target, module, name)
        if found is None:
            hint = suggestion(name, {*self._classes, *AGENT_MODULES})
            if "__main__" in self._imported.values():
                hint = "It was defined in a script or a notebook. Move it to a module to import."
            raise InputError(f"Nothing is called {selector}. {hint}")
        return found

    def _own(self, module: str, name: str) -> Named | None:
        """Agents are imported on demand, because importing one imports TensorFlow."""
        is_in_package = module.partition(".")[0] == "tf_offrl"
        target = self._classes.get(name)
        if name in AGENT_MODULES and (target is None or is_in_package):
            target = getattr(importlib.import_module(AGENT_MODULES[name]), name)
        if target is None:
            return None
        is_exported = getattr(sys.modules.get(module), name, None) is target
        if is_in_package or is_exported or _ends_with(target.__module__, module):
            return _registered(target, target.__module__, name)
        return None


def _ends_with(home: str, module: str) -> bool:
    return not module or f".{home}".endswith(f".{module}")


def _in_gin(selector: str) -> Named | None:
    try:
        return Named(selector, gin.get_configurable(selector))
    except ValueError:
        return None
    except KeyError as error:  # The name is ambiguous.
        raise InputError(error.args[0]) from None


def _in_keras(module: str, name: str, homes: Sequence[str]) -> Named | None:
    for home in homes:
        if _ends_with(home, module):
            holder = functools.reduce(
                getattr, home.split(".")[2:], importlib.import_module("keras")
            )
            if isinstance(target := getattr(holder, name, None), type):
                return _registered(target, home, name)
    return None


def _registered(target: Any, module: str, name: str) -> Named:
    selector = f"{module}.{name}"
    try:
        if gin.get_configurable(target) is gin.get_configurable(selector):
            return Named(selector, gin.get_configurable(selector))
    except (ValueError, KeyError):
        pass
    with gin.config.interactive_mode():  # A notebook defines the same name again and again.
        return Named(selector, gin.external_configurable(target, name, module))
