"""The moments of a run that a user's code can hear of."""

from collections.abc import Mapping, Sequence
from typing import Any

from tf_offrl.base.errors import InputError, suggestion


class Callback:
    """Define any of the `on_` methods. They are called in the training thread.

    To end the run early, return True from one, or set `self.stop_training = True`. The run is
    then saved and evaluated where it stands.
    """

    stop_training = False

    def on_start(self, run: Any) -> bool | None:
        """Before the first update, whether the `Run` is new or resumed."""
        return None

    def on_summary(self, step: int, metrics: Mapping[str, Any]) -> bool | None:
        """`metrics` is the new row of metrics.jsonl."""
        return None

    def on_evaluation(self, step: int, rows: Sequence[Mapping[str, Any]]) -> bool | None:
        """`rows` are the new rows of eval.jsonl, the default policy's first."""
        return None

    def on_checkpoint(self, step: int) -> bool | None:
        """Once the checkpoint is safe on disk."""
        return None

    def on_end(self, run: Any) -> None:
        """When the `Run` has finished, or a callback has stopped it."""

    def on_error(self, error: BaseException) -> None:
        """In place of `on_end`, when a signal or a failure ends the run."""


def check_callback(callback: Any) -> None:
    if not isinstance(callback, Callback):
        raise InputError(
            "Each callback must be an instance of a subclass of tf_offrl.Callback, such as "
            f"MLflow() in Python or @MLflow() in gin, not {callback!r}."
        )
    hooks = [name for name in vars(Callback) if name.startswith("on_")]
    for name in dir(callback):
        if name.startswith("on_") and name not in hooks and callable(getattr(callback, name)):
            raise InputError(
                f"{type(callback).__name__}.{name} would never be called. {suggestion(name, hooks)}"
            )
