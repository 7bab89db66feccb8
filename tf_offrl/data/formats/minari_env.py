"""What a Minari dataset's metadata says of its environment."""

import dataclasses
import importlib.metadata
import json
import shlex
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from packaging.requirements import InvalidRequirement, Requirement


def dataset_fields(metadata: dict[str, Any]) -> dict[str, Any]:
    """The fields of a Dataset that concern its environment."""
    own_spec = metadata.get("tf_offrl", {}).get("env_spec")
    spec = metadata.get("eval_env_spec") or own_spec or metadata.get("env_spec")
    listed = metadata.get("requirements")
    requirements = tuple(map(str, listed)) if isinstance(listed, list) else ()
    warnings = tuple(filter(None, map(_unmet, requirements))) if spec else ()
    warnings += _differences(metadata.get("env_spec"), metadata.get("eval_env_spec"))
    scores: list[Any] = [metadata.get(f"ref_{side}_score") for side in ("min", "max")]
    return {
        "env_spec": spec,
        "env_requirements": requirements,
        "reader_warnings": warnings,
        "reference_scores": None if None in scores else tuple(map(float, scores)),
    }


def spec_for_minari(spec: str) -> str:
    """With every field that Minari reads. Ours is only an id if a class was registered."""
    entries = json.loads(spec)
    registered = gymnasium.registry.get(entries["id"])
    if not entries.get("entry_point") and registered:
        maker: Any = registered.entry_point
        if hasattr(maker, "__qualname__") and maker.__qualname__.isidentifier():
            entries["entry_point"] = f"{maker.__module__}:{maker.__qualname__}"
        entries.setdefault("max_episode_steps", registered.max_episode_steps)
        kwargs = registered.kwargs | entries.get("kwargs", {})
        try:
            entries["kwargs"] = json.loads(json.dumps(kwargs))
        except (TypeError, ValueError):  # Without its arguments, it would be another environment.
            entries["entry_point"] = None
    known = {field.name for field in dataclasses.fields(EnvSpec) if field.init}
    kept = {name: value for name, value in entries.items() if name in known}
    return json.dumps({"additional_wrappers": [], **kept})


def _differences(logged: str | None, evaluated: str | None) -> tuple[str, ...]:
    if not logged or not evaluated:
        return ()
    first, second = (json.loads(spec).get("kwargs") or {} for spec in (logged, evaluated))
    names = [name for name in first | second if first.get(name) != second.get(name)]
    if not (names := [name for name in names if name != "render_mode"]):
        return ()
    return (
        "The evaluation environment's arguments differ from those that the data was logged with: "
        f"{', '.join(names)}. Check that it is the same task, or choose one with --env_name.",
    )


def _unmet(text: str) -> str | None:
    try:
        requirement = Requirement(text)
        if requirement.marker and not requirement.marker.evaluate():
            return None
        installed = importlib.metadata.version(requirement.name)
        if requirement.specifier.contains(installed, prereleases=True):
            return None
        found = f"{installed} is installed, so scores here may not compare with the data's"
    except InvalidRequirement:
        return None
    except importlib.metadata.PackageNotFoundError:
        found = "it is not installed"
    wanted = f"{requirement.name}{requirement.specifier}"
    return (
        f"The data's environment asks for {wanted}, and {found}. To match it, run: "
        f"pip install {shlex.quote(wanted)}"
    )
