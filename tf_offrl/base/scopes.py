"""Values that hold for the length of a `with` block."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any


@contextlib.contextmanager
def holding(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    """Applies to this thread alone: each replica is traced in its own."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextlib.contextmanager
def environment(name: str, value: str) -> Iterator[None]:
    """For a flag that other libraries and child processes should never see."""
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        del os.environ[name]
        if before is not None:
            os.environ[name] = before
