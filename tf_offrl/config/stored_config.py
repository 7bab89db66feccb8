"""An Experiment as config.gin and config.json, and back."""

import dataclasses
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Any

from tf_offrl.agents import AGENT_MODULES
from tf_offrl.base.errors import InputError
from tf_offrl.config.experiment import NESTED_SECTIONS, Experiment
from tf_offrl.core.agent_settings import AgentSettings


def to_gin(experiment: Experiment) -> str:
    """Every setting with its description, as a file that runs the experiment again."""
    module = _foreign_module(experiment.agent)
    lines = [f"import {module}", ""] if module else []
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


def to_json(experiment: Experiment) -> dict[str, Any]:
    return {"agent_module": _foreign_module(experiment.agent), **experiment.plain_values()}


def from_json(stored: dict[str, Any], root_dir: Path) -> Experiment:
    try:
        values = dict(stored["Experiment"])
        agent_class = _agent_class(values["agent"], stored["agent_module"], root_dir)
        values["agent"] = agent_class(**stored[values["agent"]])
        for field, section in NESTED_SECTIONS.items():
            if section.__name__ in stored:
                values[field] = section(**stored[section.__name__])
        return Experiment(**values, root_dir=str(root_dir))
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{root_dir / 'config.json'} is damaged: {error!r}") from error


def _foreign_module(agent: AgentSettings) -> str | None:
    module = type(agent).__module__
    return None if module.startswith("tf_offrl.agents.") else module


def _agent_class(name: str, module: str | None, root_dir: Path) -> type[AgentSettings]:
    if module is None:
        module = AGENT_MODULES[name]
    elif module not in sys.modules and not _defines_agent(module, name, root_dir):
        raise InputError(
            f"{root_dir} was trained with {name} from the module {module}, which is not found. "
            "Run from its folder, or add that folder to PYTHONPATH."
        )
    found = getattr(importlib.import_module(module), name, None)
    if not (isinstance(found, type) and issubclass(found, AgentSettings)):
        raise InputError(f"{root_dir} needs the agent {name}, which {module} does not define.")
    return found


def _defines_agent(module: str, name: str, root_dir: Path) -> bool:
    """Reads the module without running it: a run from someone else must not choose what runs."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    top, *rest = module.split(".")
    spec = importlib.util.find_spec(top) if top.isidentifier() else None
    for piece in rest:
        within = list(spec.submodule_search_locations or ()) if spec else []
        spec = importlib.machinery.PathFinder.find_spec(piece, within)
    if spec is None or not spec.has_location:
        return False
    source = Path(str(spec.origin)).resolve()
    if source.is_relative_to(root_dir.resolve()):
        return False
    text = source.read_text(errors="replace")
    return "tf_offrl" in text and re.search(rf"^class {re.escape(name)}\(", text, re.M) is not None
