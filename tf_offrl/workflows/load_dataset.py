"""Reading data from Python."""

from collections.abc import Sequence
from typing import Any

from tf_offrl.config.experiment import Experiment
from tf_offrl.core.limits import Outcome
from tf_offrl.data.columns import TableColumns
from tf_offrl.data.dataset import Dataset
from tf_offrl.runs.sources import load_data, split_source


def load_dataset(
    source: Any,
    *,
    env_name: str | None = None,
    ignore_done: bool = False,
    columns: TableColumns | None = None,
    action_low: float | Sequence[float] | None = None,
    action_high: float | Sequence[float] | None = None,
) -> Dataset:
    """Reads a Minari id or folder, a file of a known format, or `example/NAME`.

    It also takes a pandas or Polars frame, an Arrow table, a dict of arrays, or RLDS episodes as
    a `tf.data.Dataset`.

    `env_name` supplies the bounds and the time limit for formats that do not store them.
    """
    name, given = split_source(source)
    bounds: dict[str, Any] = {"action_low": action_low, "action_high": action_high}
    experiment = Experiment(
        dataset=name,
        env_name=env_name,
        ignore_done=ignore_done,
        columns=columns or TableColumns(),
        **bounds,
    )
    return load_data(experiment, given)


def load_with_outcomes(source: Any, outcomes: Sequence[Outcome]) -> Dataset:
    """`load_dataset` under its defaults, with a column in the extras for each outcome."""
    name, given = split_source(source)
    return load_data(Experiment(dataset=name), given, outcomes=outcomes)
