"""Other libraries' arrays, put into one row a step under the usual names."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.data.columns import Request
from tf_offrl.data.roles import USUAL_NAMES, recognized
from tf_offrl.data.table import Stated

_SAMPLE = 200


class Translation(NamedTuple):
    arrays: Mapping[str, Any]
    notes: tuple[str, ...] = ()
    stated: Stated = Stated()


def translate(stored: Mapping[str, Any], title: str, request: Request) -> Translation:
    """Unchanged, if no convention fits or if the user has said which arrays end episodes."""
    if not request.earlier.allows("layout"):
        return Translation(stored)
    is_told = request.settings.terminal is not None or request.settings.timeout is not None
    conventions = [_side_by_side] if is_told else [_imitation, _side_by_side, _ogbench]
    stored = _with_next_observations(stored, title)
    for convention in conventions + ([_ring_buffer] if request.earlier.allows("filler") else []):
        if found := convention(stored, title):
            return found
    return Translation(stored)


def _with_next_observations(stored: Mapping[str, Any], title: str) -> Mapping[str, Any]:
    """Episodes of T actions are often saved with their T + 1 observations."""
    seen, later, action = _found(stored, "observation", "next_observation", "action")
    if not (seen and action) or later or "indices" in stored:
        return stored
    ours, theirs = stored[seen].shape, stored[action].shape
    paid = stored[reward].shape if (reward := _found(stored, "reward")[0]) else theirs[:1]
    for axis in range(min(len(ours), len(theirs), len(paid), 2)):
        if ours[axis] - 1 == theirs[axis] == paid[axis] > 1:
            array = _whole(stored, title, seen)[0]
            now, following = (np.delete(array, end, axis) for end in (-1, 0))
            return {**stored, seen: now, f"next_{seen}": following}
    return stored


def _found(stored: Mapping[str, Any], *roles: str) -> list[str]:
    """The first array of each role, or ''."""
    return [[*recognized(role, list(stored), USUAL_NAMES), ""][0] for role in roles]


def _imitation(stored: Mapping[str, Any], title: str) -> Translation | None:
    """`indices` splits the actions, and each episode has one more observation."""
    if not set(names := ("obs", "acts", "indices", "terminal")) <= set(stored):
        return None
    observations, actions, splits, terminal = _whole(stored, title, *names)
    ends = np.append(splits, len(actions)).astype(np.int64)
    lengths = np.diff(ends, prepend=0)
    if lengths.min() < 1 or (len(observations), len(terminal)) != (ends[-1] + len(ends), len(ends)):
        raise InputError(
            f"{title}: indices does not split {len(actions):,} actions, {len(observations):,} "
            f"observations and {len(terminal):,} end flags into episodes, as imitation's does."
        )
    last = np.insert(np.zeros(len(actions), bool), ends, True)
    arrays = {"obs": observations, "acts": np.insert(actions, ends, 0, axis=0)}
    if "rews" in stored:
        arrays["rews"] = np.insert(_whole(stored, title, "rews")[0], ends, 0)
    arrays["terminal"] = np.insert(np.zeros(len(actions), bool), ends, terminal)
    flags = {"is_first": np.roll(last, 1), "is_last": last}
    return Translation(arrays | flags, ("Read in imitation's layout.",))


def _side_by_side(stored: Mapping[str, Any], title: str) -> Translation | None:
    """Arrays of [episodes, steps, ...], or as in Stable-Baselines3, [steps, environments, ...]."""
    reward, action, seen = _found(stored, "reward", "action", "observation")
    if not (reward and action and seen) or len(shape := stored[reward].shape[:2]) != 2:
        return None
    if shape[1] == 1 and len(stored[action].shape) < 3 or stored[seen].shape[:2] != shape:
        return None
    names = [name for name in stored if stored[name].shape[:2] == shape]
    arrays = dict(zip(names, _whole(stored, title, *names), strict=True))
    later, *flags = _found(arrays, "next_observation", "terminal", "done", "timeout")
    ends = np.any([arrays[name].reshape(shape) for name in flags if name], axis=0)
    now, following, taken, paid = (arrays[name] for name in (seen, later or seen, action, reward))
    is_used = _varies(now, taken, paid) & (ends | _varies(following, taken, paid))
    if "pos" not in stored and _are_episodes(now, following, is_used, ends, title):
        lengths = np.ravel(stored["lengths"][()]) if "lengths" in stored else [shape[1]] * shape[0]
        kept = np.arange(shape[1]) < np.array(lengths)[:, None]
        if now[0, 0].size > 1:  # One state may well be numbered 0.
            kept &= is_used.cumsum(axis=1) * is_used[:, ::-1].cumsum(axis=1)[:, ::-1] > 0
        arrays = {name: array[kept] for name, array in arrays.items()}
        note = f"Read as {shape[0]:,} episodes of up to {shape[1]:,} steps."
        return Translation(arrays | {"episode_id": np.nonzero(kept)[0]}, (note,))
    written = np.any([array.reshape(shape[0], -1).any(axis=1) for array in arrays.values()], axis=0)
    slots = np.arange(shape[0] - int(written[::-1].argmax()))
    if "pos" in stored:  # Where the next step would be written, which is the oldest if it is full.
        slots = np.roll(slots, -int(np.ravel(stored["pos"][()])[0]))
    arrays = {n: a[slots].swapaxes(0, 1).reshape(-1, *a.shape[2:]) for n, a in arrays.items()}
    note = f"Read as {shape[1]:,} environments, in {len(slots):,} of {shape[0]:,} slots."
    is_sb3 = {"actions", "rewards", "dones"} <= set(stored)
    arrays["env_id"] = np.repeat(np.arange(shape[1]), len(slots))
    return Translation(arrays, (note,), Stated(has_scaled_actions=is_sb3))


def _varies(*arrays: np.ndarray) -> np.ndarray:
    """Whether a step has several values. Padding has one throughout, such as 0, -1 or NaN."""
    rows = [array.reshape(*array.shape[:2], -1) for array in arrays]
    return np.ptp([1.0 * pick(r, axis=2) for r in rows for pick in (np.min, np.max)], axis=0) > 0


def _are_episodes(seen: Any, later: Any, is_used: Any, ends: Any, title: str) -> bool:
    """Time runs along the axis on which each row leads to the next."""
    if 1 in seen.shape[:2]:
        return seen.shape[0] == 1
    now, following = (array[:_SAMPLE, :_SAMPLE].astype(float) for array in (seen, later))
    is_used = is_used[:_SAMPLE, :_SAMPLE]
    down = np.abs(now[1:] - following[:-1])[is_used[1:] & is_used[:-1]]
    across = np.abs(now[:, 1:] - following[:, :-1])[is_used[:, 1:] & is_used[:, :-1]]
    moves = [np.median(m.reshape(len(m), -1).sum(axis=1)) if len(m) else 0 for m in (down, across)]
    if max(moves) > 1.5 * min(moves):
        return bool(moves[1] < moves[0])
    if ends.ndim and ends[:, -1].all() != (ends[-1].all() or (ends.sum(axis=1) > 1).any()):
        return bool(ends[:, -1].all())
    raise InputError(
        f"{title}: its arrays begin with the axes {seen.shape[:2]}, and nothing shows which is "
        "time. Save them with one row a step, and an array episode_id or env_id."
    )


def _ring_buffer(stored: Mapping[str, Any], title: str) -> Translation | None:
    """`size` counts the slots that were written, and `ptr` is where the next step would go."""
    found = (name for name in ("size", "ptr") if name in stored and not stored[name].shape)
    counts = {name: int(stored[name][()]) for name in found if stored[name].dtype.kind in "iu"}
    (action,) = _found(stored, "action")
    if "size" not in counts or not action or not (shape := stored[action].shape[:1]):
        return None
    slots = np.roll(np.arange(min(counts["size"], *shape)), -counts.get("ptr", 0))
    if not len(slots) or (len(slots) == shape[0] and slots[0] == 0):
        return None
    names = [name for name in stored if stored[name].shape[:1] == shape]
    arrays = {n: a[slots] for n, a in zip(names, _whole(stored, title, *names), strict=True)}
    return Translation(arrays, (f"Of {shape[0]:,} slots, {len(slots):,} were written and read.",))


def _ogbench(stored: Mapping[str, Any], title: str) -> Translation | None:
    """There `terminals` only ends a trajectory, and a 0 in `masks` ends the task."""
    names, core = set(stored), {"observations", "actions", "terminals"}
    is_raw = names <= core | {"qpos", "qvel", "button_states"}
    if not core <= names or not (is_raw or names & {"masks", "valids"}):
        return None
    flags = {n: _whole(stored, title, n)[0] for n in names & {"terminals", "masks", "valids"}}
    if any(f.size != len(f) or not np.isin(f, (0, 1)).all() for f in flags.values()):
        return None
    kept = ("observations", "actions", "rewards", "next_observations")
    arrays = {name: stored[name] for name in kept if name in names}
    if "masks" in flags:
        arrays["terminated"] = flags["masks"] == 0
    if is_raw or "valids" in flags:  # Each trajectory's last row holds only an observation.
        last = flags["terminals"] == 1 if is_raw else flags["valids"] == 0
        arrays |= {"is_first": np.roll(last, 1), "is_last": last}
    else:
        arrays["truncated"] = flags["terminals"] == 1
    note = (
        "Read in OGBench's layout, where terminals ends a trajectory and only a 0 in masks ends "
        "the task. Otherwise, set TableColumns.terminal='terminals'."
    )
    return Translation(arrays, (note,))


def _whole(stored: Mapping[str, Any], title: str, *names: str) -> list[np.ndarray]:
    found = [stored[name] for name in names]
    n_bytes = sum(math.prod(array.shape) * array.dtype.itemsize for array in found)
    require_memory(5 * n_bytes, f"{title}: its arrays")
    return [np.atleast_1d(array[()]) for array in found]
