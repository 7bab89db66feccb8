"""Rewrites the last section of api.md from the source. Usage: python docs/signatures.py"""

import ast
import dataclasses
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tf_offrl
from tf_offrl.agents import AGENT_MODULES

PAGE, HEADING = Path(__file__).parent / "api.md", "## Signatures\n"
INTRODUCTION = """
These are generated from the source by `python docs/signatures.py`. A class that lists fields takes
them as arguments, along with those of its base. A built-in agent takes its settings in the same
way, by keyword. A network's `call` runs when you call the network. `SquashedGaussian` is
only ever returned, and cannot be imported from these modules.

<!-- fmt: off -->
"""
MODULES = ("tf_offrl", "tf_offrl.custom", "tf_offrl.callbacks")
BRIDGE = "tf_offrl.tf_agents"  # It is read and not imported, since that needs an extra.
# The methods and properties that are public, besides a constructor.
MEMBERS = {
    "Agent": "phases policies warnings scan_data",
    "AgentSettings": "build optimizer_for",
    "Callback": "on_start on_summary on_evaluation on_checkpoint on_end on_error",
    "Conv2D": "call",
    "CriticAgent": "backup move_targets",
    "CriticSettings": "transitions",
    "Critics": "call first lowest",
    "Dataset": "from_arrays",
    "DeterministicActor": "call noisy policies",
    "GaussianActor": "call policies",
    "Key": "split fold uniform normal integers categorical",
    "LoadedPolicy": "__call__ reset distribution explain",
    "MLP": "call",
    "ObservationMLP": "call",
    "Policy": "stateless",
    "Run": "root_dir settings steps metrics evaluations policy",
    "SquashedGaussian": "sample mode log_prob_of_action",
}
# Calls return these, so the reference shows no constructor or fields.
RETURNED = {"Dataset", "Key", "LoadedPolicy", "SquashedGaussian"}
# Fields that serve built-in agents alone. Whatever the reference shows is kept in later releases.
INTERNAL = {
    "AgentSettings": "reads_rewards needs_episodes",
    "CriticAgent": "valuing_phase multipliers",
    "Policy": "acting_settings",
    "TableColumns": "rules",
    "Task": "goal_columns reads_rewards episodes action_counts limit_statistics",
    "TransitionRequest": "frames priorities derived extras chunk hindsight",
    "Transitions": "replay_weight derived next_derived extras chunk chunk_real goals",
    "WindowRequest": "outcome every_step",
    "Windows": "reward bootstrap next_observation returns_to_go step_numbers",
}
UNEXPORTED = {
    "tf_offrl.custom": ["tf_offrl.ops.gaussians.SquashedGaussian"],
}
WIDTH, INDENT = 100, "    "


def updated(page: str) -> str:
    stubs = {name: stubs_of(name) for name in MODULES} | {BRIDGE: functions_of(BRIDGE)}
    blocks = (f"\n### In `{name}`\n\n```python\n{text}\n```\n" for name, text in stubs.items())
    return page.partition(HEADING)[0] + HEADING + INTRODUCTION + "".join(blocks)


def functions_of(module_name: str) -> str:
    path = PAGE.parents[1] / f"{module_name.replace('.', '/')}.py"
    nodes = ast.parse(path.read_text(encoding="utf-8")).body
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef))
    return "\n".join(function_stub(node) for node in functions if not node.name.startswith("_"))


def stubs_of(module_name: str) -> str:
    module = importlib.import_module(module_name)
    shown = () if module is tf_offrl else tf_offrl.__all__
    names = [name for name in module.__all__ if name not in (*AGENT_MODULES, *shown)]
    found = [getattr(module, name) for name in names]
    for path in UNEXPORTED.get(module_name, ()):
        home, _, name = path.rpartition(".")
        found.append(getattr(importlib.import_module(home), name))
    functions = [function_stub(source_of(each)) for each in found if inspect.isfunction(each)]
    classes = [each for each in found if inspect.isclass(each) and "tf_offrl" in each.__module__]
    stubs = ["\n".join(functions), *("\n".join(class_stub(each)) for each in classes)]
    return "\n\n".join(filter(None, stubs))


def source_of(thing: Any) -> Any:
    """Annotations are taken as they are written, which no release of Python or NumPy changes."""
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def function_stub(node: ast.FunctionDef, indent: str = "") -> str:
    # A default follows an annotation with spaces round its sign.
    arguments = re.sub(r"(: (?:[^=,\[]|\[[^=]*\])+)=", r"\1 = ", ast.unparse(node.args))
    end = f") -> {ast.unparse(node.returns)}: ..." if node.returns else "): ..."
    lines = [f"{indent}def {node.name}({arguments}{end}"]
    if len(lines[0]) > WIDTH:
        inner = indent + INDENT
        pieces = re.sub(r"(?<!,) |(?<=,) (?![*\w]+(?::|,|$))", "\0", arguments)
        wrapped = textwrap.wrap(pieces, WIDTH, initial_indent=inner, subsequent_indent=inner)
        lines = [f"{indent}def {node.name}(", *wrapped, indent + end]
    shown = [d for d in map(ast.unparse, node.decorator_list) if d in ("property", "classmethod")]
    return "\n".join([*(f"{indent}@{name}" for name in shown), *lines]).replace("\0", " ")


def class_stub(kind: type) -> Iterator[str]:
    node, name = source_of(kind), kind.__name__
    is_error = issubclass(kind, Exception)
    bases = [b.__name__ for b in kind.__bases__ if b.__name__ in MEMBERS or is_error]
    body = [] if name in RETURNED else list(field_stubs(kind, node))
    methods = {each.name: each for each in node.body if isinstance(each, ast.FunctionDef)}
    has_constructor = "__init__" in methods and name not in RETURNED
    for member in [*(["__init__"] if has_constructor else []), *MEMBERS.get(name, "").split()]:
        body.append(function_stub(methods[member], INDENT))
    yield f"class {name}{f'({bases[0]})' if bases else ''}:{'' if body else ' ...'}"
    yield from body


def field_stubs(kind: type, node: ast.ClassDef) -> Iterator[str]:
    fields = {f.name: f for f in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
    for line in node.body:
        if not isinstance(line, ast.AnnAssign):
            continue
        name, default = ast.unparse(line.target), line.value and ast.unparse(line.value)
        if name in fields and isinstance(line.value, ast.Call | ast.Name):
            value = fields[name].default
            is_plain = value is None or type(value) in (str, float, int, bool, tuple)
            default = repr(value) if is_plain else "..."
        if name == name.strip("_") and name not in INTERNAL.get(kind.__name__, "").split():
            declared = f"{INDENT}{name}: {ast.unparse(line.annotation)}"
            yield f"{declared} = {default}" if default else declared


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
