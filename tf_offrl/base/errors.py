"""The errors that users see, and help with wording them."""

import difflib
import os
from collections.abc import Iterable, Sequence

INTERRUPTED_STATUS = 130  # How a sweep's worker says that it was stopped, and did not fail.


class InputError(ValueError):
    """The user's data, settings or files are at fault. The message names the cause."""


class TrainingError(RuntimeError):
    """Training cannot go on. Checkpoints written earlier are intact."""


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal."""


def suggestion(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or lists them all."""
    names = sorted(set(valid))
    return did_you_mean(name, names) or f"Choose from: {', '.join(names)}."


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or nothing if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f"Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def listed(names: Sequence[str], most: int = 30) -> str:
    shown = [name if len(name) <= 40 else name[:37] + "..." for name in names[:most]]
    return ", ".join(shown) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def first_line(error: BaseException) -> str:
    """Another library's error in one line, which is its type if it has no words."""
    text = str(getattr(error, "message", None) or error).strip()
    return text.splitlines()[0].rstrip(".") if text else type(error).__name__


def cannot_write(what: str, error: BaseException) -> OSError:
    number = getattr(error, "errno", None)
    reason = os.strerror(number) if number else first_line(error)
    return OSError(
        f"Cannot write {what}: {reason}. What was there before is intact. Check that the disk "
        "has room and may be written, then run the same command again."
    )


def missing_extra(purpose: str, extra: str) -> InputError:
    return InputError(
        f"{purpose} needs the {extra} extra. In the checkout, run: pip install -e '.[{extra}]'"
    )
