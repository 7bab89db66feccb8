"""From gin files and bindings to one Experiment, refusing whatever would have no effect."""

import contextlib
import dataclasses
import re
import sys
import tokenize
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import gin
from gin import config_parser

from tf_offrl.base import console
from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.base.settings import Settings
from tf_offrl.callbacks import Callback
from tf_offrl.config import consent, gin_files, migrations
from tf_offrl.config.experiment import NESTED_SECTIONS, Experiment
from tf_offrl.config.gin_bindings import Binding, is_subclass, refuse_unread
from tf_offrl.config.gin_names import Names

_COMMAND_LINE = "--gin_bindings"
_CONSENT = re.compile(r"\s*([\w.]+\.)?Experiment\.trust_env_code\s*=\s*True\s*")
_SECTIONS: list[type] = [Experiment, *NESTED_SECTIONS.values()]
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
    return parse_and_flatten(files, bindings, flags, online=online, base=base)[0]


def parse_and_flatten(
    files: Sequence[str] = (),
    bindings: Sequence[str] = (),
    flags: Mapping[str, Any] | None = None,
    *,
    online: bool = False,
    base: str = "",
) -> tuple[Experiment, str]:
    """Also gives all the statements that counted as one text, for another process to read."""
    with _reading(_SECTIONS, base, files, bindings, flags or {}) as reader:
        experiment = _build_experiment(reader, online=online)
        agent = type(experiment.agent).__name__ if experiment.agent else "not chosen"
        reader.refuse_unused(f"the agent is {agent}")
        return experiment, "\n".join(reader.statements) + "\n"


def parse_sections(
    sections: Sequence[type],
    files: Sequence[str],
    bindings: Sequence[str],
    *,
    trusted: bool = False,
) -> list[Any]:
    """For a command that has some groups of settings, and no agent."""
    with _reading(sections, "", files, bindings, {}, trusted) as reader:
        built: list[Any] = [*map(reader.build, sections)]
        names = " and ".join(section.__name__ for section in sections)
        reader.refuse_unused(f"this command reads only {names}")
        return built


def parse_overrides(
    sections: Sequence[type],
    agents: Collection[str],
    files: Sequence[str],
    bindings: Sequence[str],
    flags: Mapping[str, Any],
    *,
    base: str = "",
) -> tuple[Experiment, list[Any], dict[str, dict[str, Any]]]:
    """For a command that picks its own `agents`. It also gives what was bound for each of them."""
    with _reading([*_SECTIONS, *sections], base, files, bindings, flags) as reader:
        experiment, built = _build_experiment(reader), [*map(reader.build, sections)]  # type: ignore[var-annotated]
        bound = {name: reader.bound_for(name) for name in agents}
        reader.refuse_unused(f"the agents are {', '.join(agents)}")
        return experiment, built, {name: values for name, values in bound.items() if values}


@contextlib.contextmanager
def _reading(
    sections: Sequence[type],
    base: str,
    files: Sequence[str],
    bindings: Sequence[str],
    flags: Mapping[str, Any],
    trusted: bool | None = None,
) -> Iterator["_Reader"]:
    if trusted is None:
        trusted = flags.get("Experiment.trust_env_code", any(map(_CONSENT.fullmatch, bindings)))
    gin.clear_config()
    try:
        reader = _Reader(Names(sections), bool(trusted), flags.get("Experiment.dataset"))
        reader.read_all(base, files, bindings)
        for name, value in flags.items():
            selector, parameter = name.split(".")
            reader.bind("", selector, parameter, value, "a flag")
        yield reader
    finally:
        gin.clear_config()


def _build_experiment(reader: "_Reader", *, online: bool = False) -> Experiment:
    nested = {
        field: reader.build(section)
        for field, section in NESTED_SECTIONS.items()
        if online or field != "online"
    }
    experiment = reader.build(Experiment, **nested)
    reader.refuse_foreign_environment(experiment.env_name)
    if experiment.agent is not None:
        object.__setattr__(experiment.agent, "from_gin_", True)
    return experiment


class _Reader(gin.config.ParserDelegate):
    """Hands statements to gin one at a time, checking each name first."""

    def __init__(self, names: Names, has_consent: bool, dataset: str | None) -> None:
        super().__init__()
        self.statements: list[str] = []
        self._names, self._has_consent, self._dataset = names, has_consent, dataset
        self._bindings: list[Binding] = []
        self._references: list[Any] = []  # Those of the statement being read.
        self._macros_set: dict[str, str] = {}
        self._macros_used: set[str] = set()
        self._open_files: list[Path] = []
        self._is_trusted = True  # Not within someone else's file, or one that it includes.

    def read_all(self, base: str, files: Sequence[str], bindings: Sequence[str]) -> None:
        self._read(base, "the run's settings")
        for name in files:
            self._read_file(gin_files.find(name))
        for binding in bindings:
            self._read(binding.strip(), _COMMAND_LINE)

    def bind(self, scope: str, selector: str, parameter: str, value: Any, place: str) -> None:
        named = self._names.find(selector, trusted=self._is_trusted)
        target = named.configurable
        if is_subclass(target, Settings):
            _require_setting(target, parameter)
        if is_subclass(target, Experiment) and not self._is_trusted:
            if parameter == "callbacks":
                raise _foreign(f"would run the callbacks {value!r}")
            if parameter == "trust_env_code":
                if value is not False:
                    console.warn(f"{place} is ignored: this file cannot give itself trust.")
                return
        is_from_file = not place.startswith(_COMMAND_LINE)
        binding = Binding(
            scope, target, parameter, value, place, is_from_file, self._is_trusted, self._references
        )
        gin.bind_parameter((scope, named.selector, parameter), binding)
        self._bindings.append(binding)
        self.statements.append(f"{_scoped(scope, named.selector)}.{parameter} = {value!r}")

    def configurable_reference(self, scoped_selector: str, evaluate: bool) -> Any:
        scope, _, selector = scoped_selector.rpartition("/")
        named = self._names.find(selector, trusted=self._is_trusted)
        self._references.append(named.configurable)
        evaluate = evaluate or is_subclass(named.configurable, Settings, Callback)
        return super().configurable_reference(_scoped(scope, named.selector), evaluate)

    def macro(self, name: str) -> Any:
        self._macros_used.add(name)
        return super().macro(name)

    def build(self, section: type[_Section], **given: Any) -> _Section:
        with _blaming(None):
            return self._names.find(section.__name__, trusted=True).configurable(**given)

    def bound_for(self, name: str) -> dict[str, Any]:
        with _blaming(None):
            return gin.get_bindings(self._names.find(name, trusted=True).selector)

    def refuse_unused(self, reason: str) -> None:
        for name, place in self._macros_set.items():
            if name not in self._macros_used:
                raise InputError(f"{place}: nothing uses {name}. A setting is written Name.{name}.")
        refuse_unread(self._bindings, reason)

    def refuse_foreign_environment(self, env_name: str | None) -> None:
        """Gymnasium imports the module in `module:Id-v0`."""
        module = (env_name or "").rpartition(":")[0]
        for binding in self._bindings:
            is_source = binding.was_read and binding.parameter == "env_name"
            if is_source and not binding.is_trusted and module and module not in sys.modules:
                raise InputError(f"{binding.place}: {_foreign(f'would import {module}')}")

    def _read_file(self, path: Path) -> None:
        if path.resolve() in self._open_files:
            raise InputError(f"{path} includes itself.")
        was_trusted = self._is_trusted
        if not self._has_consent and consent.foreign_folder(path, self._dataset):
            self._is_trusted = False
        self._open_files.append(path.resolve())
        self._read(gin_files.read(path), str(path), path.parent)
        self._open_files.pop()
        self._is_trusted = was_trusted

    def _read(self, text: str, origin: str, folder: Path = Path()) -> None:
        def place(line: int | None) -> str:
            return f"{origin}={text!r}" if origin == _COMMAND_LINE else f"{origin}, line {line}"

        try:
            for statement in config_parser.ConfigParser(text, self):
                with _blaming(place(statement.location.line_num)):
                    self._apply(statement, place(statement.location.line_num), folder)
                self._references = []
        except InputError as error:  # Gin appends lines of its own to errors in references.
            raise InputError(str(error).splitlines()[0]) from None
        except (SyntaxError, tokenize.TokenError) as error:
            raise InputError(
                f"{place(getattr(error, 'lineno', None) or text.count(chr(10)) + 1)}: "
                f"{str(error.args[0]).splitlines()[0].rstrip('.')}. "
                "Write Name.setting=value, with text in quotes."
            ) from error

    def _apply(self, statement: Any, place: str, folder: Path) -> None:
        if isinstance(statement, config_parser.IncludeStatement):
            self._read_file(gin_files.find(statement.filename, folder, self._open_files))
        elif isinstance(statement, config_parser.ImportStatement):
            self._import(statement, folder)
        elif isinstance(statement, config_parser.BindingStatement) and statement.arg_name:
            if found := migrations.binding(statement.selector, statement.arg_name, statement.value):
                self.bind(statement.scope, *found, place)
        elif isinstance(statement, config_parser.BindingStatement):
            name = _scoped(statement.scope, statement.selector)
            gin.bind_parameter((name, "gin.macro", "value"), statement.value)
            self._macros_set[name] = place
            self.statements.append(f"{name} = {statement.value!r}")

    def _import(self, statement: config_parser.ImportStatement, folder: Path) -> None:
        module = statement.module
        if module == "__gin__.dynamic_registration":  # An imported module's names always work.
            return
        if self._is_trusted:
            consent.allow_imports_from(Path(), folder, trusted=self._has_consent)
        elif module not in sys.modules:
            raise _foreign(f"would import {module}")
        called = statement.bound_name() if statement.alias or statement.is_from else module
        self._names.add_import(module, called, trusted=self._is_trusted)
        self.statements.append(f"import {module}")


def _scoped(scope: str, name: str) -> str:
    return f"{scope}/{name}" if scope else name


def _foreign(deed: str) -> InputError:
    return InputError(
        f"This file comes from a run's or a dataset's folder, and {deed}. {consent.REMEDY}"
    )


def _require_setting(section: Any, parameter: str) -> None:
    nested = NESTED_SECTIONS if issubclass(section, Experiment) else ()
    known = [field.name for field in dataclasses.fields(section) if field.name not in nested]
    if parameter not in known:
        hint = suggestion(parameter, known)
        raise InputError(f"{section.__name__} has no setting {parameter!r}. {hint}")


@contextlib.contextmanager
def _blaming(place: str | None) -> Iterator[None]:
    """Adds the place to an error, and drops the lines that gin appends to it."""
    try:
        yield
    except (ValueError, TypeError) as error:
        message = str(error).partition("\n")[0]
        if "macro()" in message:  # Gin has no error of its own for this.
            message = "A %macro is used but never given a value."
        raise InputError(f"{place}: {message}" if place else message) from None
