"""From gin files and bindings to one Experiment, refusing whatever would have no effect."""

import contextlib
import dataclasses
import importlib
import os
import sys
import tokenize
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import gin
from gin import config_parser

from tf_offrl.agents import AGENT_MODULES
from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.base.settings import Settings
from tf_offrl.config import gin_files
from tf_offrl.config.experiment import NESTED_SECTIONS, Experiment
from tf_offrl.core.agent_settings import AgentSettings

_COMMAND_LINE = "--gin_bindings"
_Section = TypeVar("_Section", bound=Settings)


def parse(
    files: Sequence[str] = (),
    bindings: Sequence[str] = (),
    flags: Mapping[str, Any] | None = None,
    *,
    online: bool = False,
    base: str = "",
) -> Experiment:
    """Later sources win: `base`, files, bindings, then `flags`, which maps gin names to values."""
    with _reading([Experiment, *NESTED_SECTIONS.values()], files, bindings, base) as reader:
        for name, value in (flags or {}).items():
            selector, parameter = name.split(".")
            reader.bind(selector, parameter, value, "a flag")
        nested = {
            field: reader.build(section)
            for field, section in NESTED_SECTIONS.items()
            if online or field != "online"
        }
        experiment = reader.build(Experiment, **nested)
        agent = type(experiment.agent).__name__ if experiment.agent else "not chosen"
        reader.refuse_unused(experiment.sections(), f"the agent is {agent}")
    return experiment


def parse_section(
    section: type[_Section], files: Sequence[str], bindings: Sequence[str]
) -> _Section:
    """For a command that has one group of settings, and no agent."""
    with _reading([section], files, bindings) as reader:
        reader.refuse_unused([section.__name__], f"this command reads only {section.__name__}")
        return reader.build(section)


@contextlib.contextmanager
def _reading(
    sections: Sequence[type], files: Sequence[str], bindings: Sequence[str], base: str = ""
) -> Iterator["_Reader"]:
    gin.clear_config()
    try:
        reader = _Reader(sections)
        reader.read(base, "the run's settings")
        for name in files:
            reader.read_file(gin_files.find(name))
        for binding in bindings:
            reader.read(binding.strip(), _COMMAND_LINE)
        yield reader
    finally:
        gin.clear_config()


class _Reader(gin.config.ParserDelegate):
    """Hands statements to gin one at a time, checking each name first."""

    def __init__(self, sections: Sequence[type]) -> None:
        super().__init__()
        self._classes = {section.__name__: section for section in sections}
        self._bound: list[tuple[str, str, str]] = []
        self._referenced: set[str] = set()
        self._macros_set: dict[str, str] = {}
        self._macros_used: set[str] = set()
        self._open_files: list[Path] = []

    def read_file(self, path: Path) -> None:
        if path.resolve() in self._open_files:
            raise InputError(f"{path} includes itself.")
        self._open_files.append(path.resolve())
        self.read(gin_files.read(path), str(path), path.parent)
        self._open_files.pop()

    def read(self, text: str, origin: str, folder: Path = Path()) -> None:
        def place(line: int | None) -> str:
            return f"{origin}={text!r}" if origin == _COMMAND_LINE else f"{origin}, line {line}"

        try:
            for statement in config_parser.ConfigParser(text, self):
                with _blaming(place(statement.location.line_num)):
                    self._apply(statement, place(statement.location.line_num), folder)
        except InputError as error:  # Gin appends lines of its own to errors in references.
            raise InputError(str(error).splitlines()[0]) from None
        except (SyntaxError, tokenize.TokenError) as error:
            raise InputError(
                f"{place(getattr(error, 'lineno', None) or text.count(chr(10)) + 1)}: "
                f"{str(error.args[0]).splitlines()[0].rstrip('.')}. "
                "Write Name.setting=value, with text in quotes."
            ) from error

    def bind(self, selector: str, parameter: str, value: Any, place: str) -> None:
        name = selector.rpartition(".")[2]
        target = self._configurable(selector)
        if dataclasses.is_dataclass(target):
            known = [field.name for field in dataclasses.fields(target)]
            if target is Experiment:
                known = [field for field in known if field not in NESTED_SECTIONS]
            if parameter not in known:
                raise InputError(
                    f"{name} has no setting {parameter!r}. {suggestion(parameter, known)}"
                )
        gin.bind_parameter(("", selector, parameter), value)
        self._bound.append((name, parameter, place))

    def configurable_reference(self, scoped_selector: str, evaluate: bool) -> Any:
        _refuse_scope(scoped_selector.rpartition("/")[0])
        target = self._configurable(scoped_selector)
        is_settings = isinstance(target, type) and issubclass(target, Settings)
        if not is_settings:
            self._referenced.add(scoped_selector.rpartition(".")[2])
        return super().configurable_reference(scoped_selector, evaluate or is_settings)

    def macro(self, name: str) -> Any:
        self._macros_used.add(name)
        return super().macro(name)

    def build(self, section: type[_Section], **given: Any) -> _Section:
        with _blaming(None):
            return gin.get_configurable(self._configurable(section.__name__))(**given)

    def refuse_unused(self, used: Collection[str], reason: str) -> None:
        for name, place in self._macros_set.items():
            if name not in self._macros_used:
                raise InputError(f"{place}: nothing uses {name}. A setting is written Name.{name}.")
        for name, parameter, place in self._bound:
            # One gin file may serve both offline and online training.
            excused = name == "Online" and not place.startswith(_COMMAND_LINE)
            if name not in used and name not in self._referenced and not excused:
                why = "this run is offline" if name == "Online" else reason
                raise InputError(f"{place}: {name}.{parameter} has no effect, because {why}.")

    def _apply(self, statement: Any, place: str, folder: Path) -> None:
        if isinstance(statement, config_parser.IncludeStatement):
            self.read_file(gin_files.find(statement.filename, folder))
        elif isinstance(statement, config_parser.ImportStatement):
            self._import(statement.module, folder)
        elif isinstance(statement, config_parser.BindingStatement):
            _refuse_scope(statement.scope)
            if statement.arg_name:
                self.bind(statement.selector, statement.arg_name, statement.value, place)
            else:
                gin.bind_parameter((statement.selector, "gin.macro", "value"), statement.value)
                self._macros_set[statement.selector] = place

    def _import(self, name: str, folder: Path) -> None:
        sys.path.extend(p for p in (os.getcwd(), str(folder.resolve())) if p not in sys.path)
        try:
            module = importlib.import_module(name)
        except ImportError as error:
            raise InputError(f"Cannot import {name}: {error}") from error
        for value in vars(module).values():
            if isinstance(value, type) and issubclass(value, AgentSettings):
                self._classes.setdefault(value.__name__, value)

    def _configurable(self, selector: str) -> Any:
        """Agents are imported on demand, because importing one imports TensorFlow."""
        name = selector.rpartition(".")[2]
        if name in AGENT_MODULES and name not in self._classes:
            self._classes[name] = getattr(importlib.import_module(AGENT_MODULES[name]), name)
        target = self._classes.get(name)
        try:
            registered = gin.get_configurable(target or selector)
        except ValueError:
            if target is None:
                hint = suggestion(name, {*self._classes, *AGENT_MODULES})
                raise InputError(f"Nothing is called {name}. {hint}") from None
            return gin.register(target)
        return target or registered


def _refuse_scope(scope: str) -> None:
    if scope:
        raise InputError(f"The scope {scope}/ has no effect: no setting is scoped. Remove it.")


@contextlib.contextmanager
def _blaming(place: str | None) -> Iterator[None]:
    """Adds the place to an error, and drops the lines that gin appends to it."""
    try:
        yield
    except (ValueError, TypeError) as error:
        message = str(error).splitlines()[0]
        if "macro()" in message:
            message = "A %macro is used but never given a value."
        raise InputError(f"{place}: {message}" if place else message) from None
