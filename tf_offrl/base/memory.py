"""Refusing work that cannot fit, before the system kills the process."""

from pathlib import Path

import psutil

from tf_offrl.base.errors import InputError

_NEGLIGIBLE = 2**16  # Asking the system costs more than this is worth.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    available = psutil.virtual_memory().available
    for path in map(Path, _CONTAINER_LIMITS):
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


def require_memory(n_bytes: float, what: str, remedy: str = "Use less data.") -> None:
    if n_bytes > _NEGLIGIBLE and n_bytes > (available := available_bytes()):
        raise InputError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB of memory, and "
            f"{available / 2**30:,.1f} GiB is free. {remedy}"
        )
