"""An Experiment as config.gin and config.json, and back."""

import dataclasses
import importlib
import importlib.machinery
import importlib.util
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_offrl.agents import AGENT_MODULES
from tf_offrl.base import keras_objects
from tf_offrl.base.errors import InputError
from tf_offrl.config import consent, migrations
from tf_offrl.config.experiment import NESTED_SECTIONS, READING_SETTINGS, Experiment
from tf_offrl.core.agent_settings import AgentSettings


def to_gin(experiment: Experiment) -> str:
    """Every setting with its description, as a file that runs the experiment again."""
    module = _foreign_module(experiment.agent)
    modules = [module] if module else []
    modules += [
        m for m in keras_objects.foreign_modules(experiment.agent.templates()) if m != "__main__"
    ]
    lines = [*(f"import {name}" for name in modules), *([""] if modules else [])]
    sections = experiment.sections()
    for name, values in experiment.plain_values().items():
        for field in dataclasses.fields(sections[name]):
            if field.name in values:
                value = values[field.name]
                text = (
                    f"@{value}()" if (name, field.name) == ("Experiment", "agent") else repr(value)
                )
                binding = f"{name}.{field.name} = {text}"
                lines.append(
                    f"{binding:<50}  # {field.metadata.get('description', '')}".rstrip(" #")
                )
        lines.append("")
    return "\n".join(lines)


def reading_to_gin(experiment: Experiment) -> str:
    """Only the settings that say how its data is read, and its limits."""
    names = [f"Experiment.{name}" for name in READING_SETTINGS]
    return "".join(
        f"{name} = {value!r}\n"
        for name, value in experiment.flat_values().items()
        if name in names or name.startswith(("TableColumns.", "Limits."))
    )


def to_json(experiment: Experiment) -> dict[str, Any]:
    return {"agent_module": _foreign_module(experiment.agent), **experiment.plain_values()}


def from_json(stored: dict[str, Any], root_dir: Path, *, trusted: bool = False) -> Experiment:
    """A stored run can neither give itself trust nor name callbacks."""
    if trusted:
        consent.allow_imports_from(Path(), root_dir, trusted=True)
    try:
        values = {**stored["Experiment"], "trust_env_code": trusted, "callbacks": ()}
        agent_class = _agent_class(values["agent"], stored, root_dir, trusted)
        stored = migrations.completed(stored, agent_class)
        values["agent"] = agent_class(**stored[values["agent"]])
        for module in keras_objects.foreign_modules(values["agent"].templates()) if trusted else ():
            _import(module, root_dir)
        for field, section in NESTED_SECTIONS.items():
            if section.__name__ in stored:
                values[field] = section(**stored[section.__name__])
        return Experiment(**values, root_dir=str(root_dir))
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{root_dir / 'config.json'} is damaged: {error!r}") from error


def _foreign_module(agent: AgentSettings) -> str | None:
    module = type(agent).__module__
    return None if module.startswith("tf_offrl.agents.") else module


def unreachable_classes(experiment: Experiment) -> list[str]:
    """The user's classes that no other process could import."""
    agent = type(experiment.agent)
    is_unreachable = agent.__module__ == "__main__" or "<locals>" in agent.__qualname__
    templates = experiment.agent.templates().values()
    layers = [e["class_name"] for t in templates for m, e in t.foreign_classes() if m == "__main__"]
    return [*([agent.__name__] if is_unreachable else []), *dict.fromkeys(layers)]


def _agent_class(name: str, stored: dict[str, Any], root_dir: Path, trusted: bool) -> Any:
    module = stored["agent_module"]
    if module is None:
        return getattr(importlib.import_module(AGENT_MODULES[name]), name)
    if module not in sys.modules and not (trusted or _defines_agent(module, name, root_dir)):
        raise InputError(
            f"{root_dir} was trained with {name} from the module {module}, which is not found "
            "outside the run. Run from its folder, or add that folder to PYTHONPATH. A module "
            "inside a run's or a dataset's folder needs --trust_env_code."
        )
    _import(module, root_dir)
    found = getattr(sys.modules[module], name, None)
    if isinstance(found, type) and issubclass(found, AgentSettings):
        return found
    # It may lie inside a function, or have moved from a script to a module.
    namesakes: list[Any] = [
        each
        for each in reversed(list(_subclasses(AgentSettings)))
        if each.__name__ == name
        and not each.__module__.startswith("tf_offrl.")
        and module in ("__main__", each.__module__)
        and set(stored[name]) <= {field.name for field in dataclasses.fields(each)}
    ]
    if namesakes:
        return min(namesakes, key=lambda each: each.__module__ != module)
    if module == "__main__":
        raise InputError(
            f"{root_dir} was trained with {name}, which was defined in a script or a notebook, so "
            "this process does not have it. Define or import it before opening the run. For "
            f'commands, move it to a module and put that name as "agent_module" in config.json.'
        )
    raise InputError(f"{root_dir} needs the agent {name}, which {module} does not define.")


def _import(module: str, root_dir: Path) -> None:
    """Only for a module that has been checked, or with consent."""
    if module not in sys.modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise InputError(f"{root_dir} needs the module {module}: {error}.") from error


def _subclasses(base: type) -> Iterator[type]:
    children: list[type] = base.__subclasses__()
    for child in children:
        yield child
        yield from _subclasses(child)


def _defines_agent(module: str, name: str, root_dir: Path) -> bool:
    """Reads the module without running it: a run from someone else must not choose what runs."""
    consent.allow_imports_from(Path(), trusted=False)
    top, *rest = module.split(".")
    spec = importlib.util.find_spec(top) if top.isidentifier() else None
    for piece in rest:
        within = list(spec.submodule_search_locations or ()) if spec else []
        spec = importlib.machinery.PathFinder.find_spec(piece, within)
    if spec is None or not spec.has_location:
        return False
    source = Path(str(spec.origin)).resolve()
    if source.is_relative_to(root_dir.resolve()) or consent.foreign_folder(source):
        return False
    text = source.read_text(errors="replace")
    return "tf_offrl" in text and re.search(rf"^class {re.escape(name)}\(", text, re.M) is not None
