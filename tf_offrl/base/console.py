"""Messages and progress, on standard error."""

import contextlib
import math
import os
import shlex
import sys
import time
from collections.abc import Iterator

from tqdm import tqdm

from tf_offrl.base.errors import first_line

_SECONDS_BETWEEN_LINES = 15


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # A closed pipe or a full log must not end the work.
        tqdm.write(message, file=sys.stderr)


def warn(message: str) -> None:
    say(f"Warning: {message}")


def rounded(value: float) -> str:
    """To one decimal place, unless that would lose a small return, such as a click rate."""
    return f"{value:.1f}" if abs(value) >= 1 or value == 0 else f"{value:.2g}"


def figure(value: float, *, signed: bool = False, digits: int = 3) -> str:
    """As a person writes it: -27,680 and 0.0251, with a power of ten only for extremes."""
    sign = "+" if signed and value else ""
    if not (math.isfinite(value) and 1e-7 < abs(value) < 1e15):
        return f"{value + 0:{sign}.{digits}g}"
    text = f"{value:{sign},.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def command_line(command: str, **options: object) -> str:
    """A command to paste, in the form that the user is running. None leaves an option out."""
    folder = os.path.dirname(sys.argv[0])
    script = os.path.join(folder, f"{command}.py")
    is_script = sys.argv[0].endswith(".py") and os.path.isfile(script)
    start = ["python", script] if is_script else ["tf-offrl", command]
    given = [f"--{name}={shlex.quote(str(v))}" for name, v in options.items() if v is not None]
    return " ".join([shlex.join(start), *given])


def counted(n: int, thing: str) -> str:
    return f"{n:,} {thing}" if n == 1 else f"{n:,} {thing}s"


def plus_minus(mean: float, std: float) -> str:
    return f"{rounded(mean)} ± {rounded(std)}"


@contextlib.contextmanager
def forgiving(consequence: str) -> Iterator[None]:
    """For a log or a picture, whose failure is worth a warning and no more."""
    try:
        yield
    except Exception as error:
        warn(f"{consequence}: {first_line(error)}.")


class Progress(tqdm):
    """A bar with rate and time left on a terminal, and occasional plain lines elsewhere."""

    monitor_interval = 0  # No thread.
    n: float

    def __init__(self, label: str, total: int, unit: str, done: int = 0) -> None:
        self._is_plain, self._next_line = not sys.stderr.isatty(), math.inf
        line = "{desc}: {n:,}/{total:,}{unit}, {rate_noinv_fmt}, {remaining} left"
        super().__init__(
            desc=label,
            total=total,
            initial=done,
            unit=f" {unit}",
            leave=False,
            miniters=1,
            smoothing=0,  # The mean rate so far, which a pause to compile or evaluate hardly moves.
            dynamic_ncols=not self._is_plain,
            bar_format=line if self._is_plain else None,
        )

    def update(self, n: float | None = 1) -> None:
        if n and self._next_line == math.inf:  # The first piece includes compiling, so is untimed.
            self.n = self.last_print_n = self.initial = self.n + n
            self.start_t = self.last_print_t = time.time()
            self._next_line = time.time() + _SECONDS_BETWEEN_LINES
        else:
            super().update(n)

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if not self._is_plain:
            return bool(super().display(msg, pos))
        if msg is None and self.n < self.total and time.time() > self._next_line:
            self._next_line = time.time() + _SECONDS_BETWEEN_LINES
            with contextlib.suppress(OSError):
                print(self, file=sys.stderr)
        return False

    def clear(self, nolock: bool = False) -> None:
        if not self._is_plain:
            super().clear(nolock)
