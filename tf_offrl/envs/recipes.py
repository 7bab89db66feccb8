"""Making environments from ids and from stored specifications."""

import contextlib
import dataclasses
import importlib
import importlib.metadata
import importlib.util
import io
import json
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from tf_offrl.base import console
from tf_offrl.base.errors import InputError, first_line, missing_extra
from tf_offrl.core.layouts import ActionLayout, ObservationLayout
from tf_offrl.envs import registration

# Packages that register more environments when imported.
_PLUGINS = {"gymnasium_robotics": "robotics", "ale_py": "atari"}
_EXTRA_OF_MODULE = {"mujoco": "mujoco", "imageio": "mujoco", "cv2": "atari", **_PLUGINS}
_EXTRA_OF_MODULE["ogbench"] = "ogbench"
# Their checks of a joint's type fail from MuJoCo 3.12 on.
_JOINT_HELPERS = "gymnasium_robotics/utils/mujoco_utils.py"


class EnvironmentUnavailable(InputError):
    """The environment is a fair request, but this installation cannot make it."""


@dataclasses.dataclass(frozen=True)
class EnvRecipe:
    """A gymnasium specification as JSON, which is how datasets and runs store it."""

    spec: str

    @classmethod
    def named(cls, name: str) -> "EnvRecipe":
        """From an id that the user gave, which may be written `module:Id-v0`."""
        registration.register_atari_game(name)
        if name.rpartition(":")[2] not in gymnasium.registry:
            _load_plugins()
        env = _make(name, name, {})
        env.close()
        assert env.spec is not None
        try:
            return cls(env.spec.to_json())
        except (TypeError, ValueError):  # Registered with a callable, so only its id can be kept.
            return cls(json.dumps({"id": env.spec.id, "kwargs": {}}))

    @classmethod
    def stored(cls, spec: str, owner: str, *, trusted: bool) -> "EnvRecipe":
        """From a file. Making it calls whatever code it names, so strangers need consent."""
        try:
            entries = json.loads(spec)
            code = [entries["entry_point"]] if entries.get("entry_point") else []
            wrappers = [
                wrapper["entry_point"] for wrapper in entries.get("additional_wrappers", ())
            ]
            if ":" in entries["id"]:
                code.append(entries["id"])
            unknown = [name for name in code if not _is_registered(name)]
            unknown += [name for name in wrappers if not _is_gymnasium_wrapper(name)]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"The environment stored in {owner} is damaged: {error!r}") from error
        if unknown and not trusted:
            package = unknown[0].partition(":")[0].partition(".")[0]
            if package in _PLUGINS and importlib.util.find_spec(package) is None:
                purpose = f"The environment {entries['id']}"
                raise EnvironmentUnavailable(str(missing_extra(purpose, _PLUGINS[package])))
            raise InputError(
                f"The environment stored in {owner} would run {unknown[0]}, which is neither a "
                "registered environment nor one of gymnasium's wrappers. If you trust it, pass "
                "--trust_env_code. Otherwise name an environment with --env_name."
            )
        return cls(spec)

    @property
    def id(self) -> str:
        return json.loads(self.spec)["id"]

    @property
    def step_limit(self) -> int | None:
        return json.loads(self.spec).get("max_episode_steps")

    @property
    def reference_scores(self) -> tuple[float, float] | None:
        return registration.reference_scores(self.id)

    def layouts(self) -> tuple[ObservationLayout, ActionLayout]:
        with self.make() as env:
            seen = ObservationLayout.from_space(env.observation_space)
        return seen, ActionLayout.from_space(env.action_space)

    def make(self, render_mode: str | None = None) -> gymnasium.Env:
        entries = json.loads(self.spec)
        options: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
        if not entries.get("entry_point"):
            return _make(self.id, self.id, entries.get("kwargs", {}) | options)
        # Other gymnasium releases wrote fields that this one does not know.
        known = {field.name for field in dataclasses.fields(EnvSpec) if field.init}
        entries = {"additional_wrappers": [], **{k: v for k, v in entries.items() if k in known}}
        entries.get("kwargs", {}).pop("render_mode", None)
        try:
            spec = EnvSpec.from_json(json.dumps(entries))
        except ValueError as error:
            raise EnvironmentUnavailable(
                f"The stored environment {self.id} is damaged: {first_line(error)}. "
                "Name one with --env_name."
            ) from error
        return _make(spec, self.id, options)


def _make(what: str | EnvSpec, name: str, options: dict[str, Any]) -> gymnasium.Env:
    try:
        with _quietly(what):
            return gymnasium.make(what, disable_env_checker=True, **options)
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        cause = error if isinstance(error, ImportError) else error.__cause__
        extra = _EXTRA_OF_MODULE.get((getattr(cause, "name", None) or "").partition(".")[0])
        reason = missing_extra(f"The environment {name}", extra) if extra else None
        raise EnvironmentUnavailable(str(reason or f"Cannot make {name}: {error}")) from error
    except (gymnasium.error.Error, TypeError, OSError) as error:
        absent = [
            extra for module, extra in _PLUGINS.items() if not importlib.util.find_spec(module)
        ]
        hint = f" Some environments need an extra: {', '.join(absent)}." if absent else ""
        raise EnvironmentUnavailable(
            f"Cannot make the environment {name}: {error}{hint}"
        ) from error
    except InputError:
        raise
    except Exception as error:  # An environment's own code may fail in any way.
        raise EnvironmentUnavailable(
            f"Cannot make the environment {name}: {_diagnosis(error)}"
        ) from error


def _diagnosis(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, AssertionError) and Path(frames[-1].filename).match(_JOINT_HELPERS):
        versions = map(importlib.metadata.version, ("gymnasium-robotics", "mujoco"))
        return (
            "gymnasium-robotics {} cannot read its joints on MuJoCo {}. ".format(*versions)
            + "To use it, run: pip install 'mujoco<3.12'"
        )
    return (
        f"{first_line(error)} (at {frames[-1].filename}, line {frames[-1].lineno}). Check that "
        "the versions of its packages suit each other, or name another with --env_name."
    )


@contextlib.contextmanager
def _quietly(what: str | EnvSpec) -> Iterator[None]:
    """Hides notices about an environment's own files, which would repeat for every copy."""
    spec = what if isinstance(what, EnvSpec) else gymnasium.registry.get(what)
    entry_point = str(spec.entry_point) if spec else ""
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        if any(word in entry_point for word in ("mujoco", "d4rl_physics", "gymnasium_robotics")):
            import mujoco  # Left alone, it also writes a log file into the working directory.

            stack.callback(
                mujoco.set_mju_user_warning, mujoco.get_mju_user_warning() or console.warn
            )
            mujoco.set_mju_user_warning(lambda message: None)
        yield


def _load_plugins() -> None:
    for module in _PLUGINS:
        # gymnasium-robotics prints a notice about its own releases.
        with contextlib.suppress(ImportError), contextlib.redirect_stderr(io.StringIO()):
            importlib.import_module(module)


def _is_registered(entry_point: str) -> bool:
    def found() -> bool:
        return any(spec.entry_point == entry_point for spec in gymnasium.registry.values())

    if entry_point == registration.ATARI_ENTRY_POINT:
        return True
    if not found():
        _load_plugins()
    return found()


def _is_gymnasium_wrapper(entry_point: str) -> bool:
    module, _, name = entry_point.partition(":")
    if not f"{module}.".startswith("gymnasium.wrappers."):
        return False
    wrapper = getattr(gymnasium.wrappers, name, None)
    return isinstance(wrapper, type) and issubclass(wrapper, gymnasium.Wrapper)
