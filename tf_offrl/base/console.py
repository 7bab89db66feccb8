"""Messages and progress, on standard error."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Self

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


def plus_minus(mean: float, std: float) -> str:
    return f"{rounded(mean)} ± {rounded(std)}"


@contextlib.contextmanager
def forgiving(consequence: str) -> Iterator[None]:
    """For a log or a picture, whose failure is worth a warning and no more."""
    try:
        yield
    except Exception as error:
        warn(f"{consequence}: {first_line(error)}.")


class Progress:
    """A bar with rate and time left on a terminal, and occasional plain lines elsewhere."""

    def __init__(self, label: str, total: int, unit: str, done: int = 0) -> None:
        self.label, self.total, self.unit = label, total, unit
        self._done = self._first = done
        self._started: float | None = None
        self._last_line = time.monotonic()
        self._bar = None
        if sys.stderr.isatty():
            self._bar = tqdm(
                desc=label,
                total=total,
                initial=done,
                unit=f" {unit}",
                leave=False,
                dynamic_ncols=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, amount: int) -> None:
        self._done += amount
        now = time.monotonic()
        if self._bar is not None:
            self._bar.set_description_str(self.label, refresh=False)
            self._bar.update(amount)
        elif self._started is None:  # The first piece of work includes compiling.
            self._first, self._started = self._done, now
        elif amount and self._done < self.total and now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            rate = (self._done - self._first) / (now - self._started)
            left = tqdm.format_interval((self.total - self._done) / rate)
            say(
                f"{self.label}: {self._done:,}/{self.total:,} {self.unit}, "
                f"{rate:,.{0 if rate >= 10 else 2}f} a second, {left} left"
            )
