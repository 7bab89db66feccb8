"""Noticing the bindings and macros that nothing reads, which would silently do nothing."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import Settings


@dataclasses.dataclass(eq=False)
class Binding:
    """Stands in for its value, which gin copies whenever it makes a call with it."""

    scope: str
    configurable: Any
    parameter: str
    value: Any
    place: str
    is_from_file: bool
    is_trusted: bool
    references: Sequence[Any]  # The configurables that the value names.
    was_read: bool = False

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        self.was_read = True
        return copy.deepcopy(self.value, memo)

    @property
    def name(self) -> str:
        return self.configurable.__name__

    def yields_to(self, other: "Binding") -> bool:
        """To a later binding of the same setting, or to one in a narrower scope."""
        same = (self.configurable, self.parameter) == (other.configurable, other.parameter)
        return same and (not self.scope or f"{other.scope}/".startswith(f"{self.scope}/"))


def is_subclass(value: Any, *bases: type) -> bool:
    return isinstance(value, type) and issubclass(value, bases)


def refuse_unread(bindings: Sequence[Binding], reason: str) -> None:
    """`reason` says why the settings of another agent or command are not read."""
    read = [binding for binding in bindings if binding.was_read]
    named = [target for binding in read for target in binding.references]
    replaced = [target for b in bindings if not b.was_read for target in b.references]
    for binding in bindings:
        name, target = binding.name, binding.configurable
        if any(binding.yields_to(other) for other in read):
            continue
        is_settings, is_named = is_subclass(target, Settings), target in named
        # One file may serve both offline and online, and a base file's function may be replaced.
        is_spare = name == "Online" if is_settings else target in replaced and not is_named
        if is_spare and binding.is_from_file:
            continue
        if binding.scope:
            raise InputError(
                f"{binding.place}: The scope {binding.scope}/ has no effect: nothing calls {name} "
                f"in it. Remove it, or write @{binding.scope}/{name}()."
            )
        if is_settings:
            why = "this run is offline" if name == "Online" else reason
        else:
            why = f"nothing calls {name} while the settings are read. Write @{name}() to call it"
        raise InputError(
            f"{binding.place}: {name}.{binding.parameter} has no effect, because {why}."
        )
