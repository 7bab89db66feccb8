"""Refusing work that cannot fit, before the system kills the process."""

from collections.abc import Iterator
from pathlib import Path

import psutil

from tf_offrl.base.errors import InputError

_NEGLIGIBLE = 2**16  # Asking the system costs more than this is worth.
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def available_bytes() -> int:
    available = psutil.virtual_memory().available
    for path in _limit_files():
        if path.is_file() and (limit := path.read_text().strip()).isdigit():
            used = psutil.Process().memory_info()  # Mapped files give way, so they do not count.
            available = min(available, int(limit) - (used.rss - used.shared))
    if hasattr(psutil, "RLIMIT_AS"):  # As set by ulimit.
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (cap := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                available = min(available, max(0, cap - taken))
    return available


def _limit_files() -> Iterator[Path]:
    """Of this process's control group and those above it, as a container or Slurm sets them."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.is_file() else ():
        _, controllers, group = line.split(":", 2)
        for folder in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
            if not controllers:
                yield _GROUPS / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield _GROUPS / "memory" / folder / "memory.limit_in_bytes"


def require_memory(n_bytes: float, what: str, remedy: str = "Use less data.") -> None:
    if n_bytes > _NEGLIGIBLE and n_bytes > (available := available_bytes()):
        raise InputError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB of memory, and "
            f"{available / 2**30:,.1f} GiB is free. {remedy}"
        )
