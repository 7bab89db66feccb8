"""The errors that users see, and help with wording them."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The user's data, settings or files are at fault. The message names the cause."""


class TrainingError(RuntimeError):
    """Training cannot go on. Checkpoints written earlier are intact."""


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal."""


def suggestion(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or lists them all."""
    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]}?"
    return f"Choose from: {', '.join(sorted(by_lower_case.values()))}."


def missing_extra(purpose: str, extra: str) -> InputError:
    return InputError(
        f"{purpose} needs the {extra} extra. In the checkout, run: pip install -e '.[{extra}]'"
    )
