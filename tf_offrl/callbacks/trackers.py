"""Callbacks that copy a run's settings, metrics and scores to an experiment tracker."""

import importlib
import importlib.util
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from tf_offrl.base import console
from tf_offrl.base.errors import InputError, first_line, missing_extra
from tf_offrl.callbacks.callback import Callback


class _Tracker(Callback):
    """A tracker that cannot be opened stops the run at once. Later failures only warn."""

    package: ClassVar[str]

    def __init__(self) -> None:
        if importlib.util.find_spec(self.package) is None:
            raise missing_extra(f"The {type(self).__name__} callback", self.package)
        self._is_open = False

    def on_start(self, run: Any) -> None:
        library = importlib.import_module(self.package)
        try:
            self._open(library, run, run.experiment.flat_values())
        except Exception as error:  # Each store and client has errors of its own.
            raise InputError(f"Cannot start {type(self).__name__}: {first_line(error)}.") from error
        self._is_open = True

    def on_summary(self, step: int, metrics: Mapping[str, Any]) -> None:
        self._send(step, _numbers("train", metrics))

    def on_evaluation(self, step: int, rows: Sequence[Mapping[str, Any]]) -> None:
        scores: dict[str, float] = {}
        for row in rows:
            scores |= _numbers(f"eval/{row['policy']}", row)
        self._send(step, scores)

    def on_end(self, run: Any) -> None:
        self._end(None)

    def on_error(self, error: BaseException) -> None:
        self._end(error)

    def _send(self, step: int, numbers: dict[str, float]) -> None:
        with console.forgiving(f"{type(self).__name__} missed step {step:,}"):
            self._log(step, numbers)

    def _end(self, error: BaseException | None) -> None:
        if self._is_open:
            self._is_open = False
            with console.forgiving(f"{type(self).__name__} was not told that the run ended"):
                self._close(error)

    def _open(self, library: Any, run: Any, settings: dict[str, Any]) -> None:
        raise NotImplementedError

    def _log(self, step: int, numbers: dict[str, float]) -> None:
        raise NotImplementedError

    def _close(self, error: BaseException | None) -> None:
        raise NotImplementedError


class MLflow(_Tracker):
    """Logs to MLflow's active run if there is one, and otherwise to a run that a resume continues.

    By default the store is MLflow's own choice, which follows `MLFLOW_TRACKING_URI`.
    """

    package = "mlflow"
    _ID_TAG = "tf_offrl.run_id"
    _LONGEST_VALUE, _MOST_IN_A_BATCH = 6000, 100

    def __init__(
        self,
        tracking_uri: str | None = None,
        experiment_name: str = "tf_offrl",
        run_name: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.tracking_uri, self.experiment_name = tracking_uri, experiment_name
        self.run_name, self.tags = run_name, dict(tags or {})

    def _open(self, library: Any, run: Any, settings: dict[str, Any]) -> None:
        self._entities = importlib.import_module("mlflow.entities")
        self._client = library.MlflowClient(self.tracking_uri)
        active = None if self.tracking_uri else library.active_run()
        self._is_borrowed = active is not None
        self._id = (active or self._find_or_create(run)).info.run_id
        known = self._client.get_run(self._id).data.params
        values = {name: str(value)[: self._LONGEST_VALUE] for name, value in settings.items()}
        new = [self._entities.Param(*item) for item in values.items() if item[0] not in known]
        for start in range(0, len(new), self._MOST_IN_A_BATCH):
            self._client.log_batch(self._id, params=new[start : start + self._MOST_IN_A_BATCH])
        # A parameter cannot change, so a longer length is kept as a tag.
        changed = {name: value for name, value in values.items() if known.get(name, value) != value}
        for name, value in (changed | self.tags).items():
            self._client.set_tag(self._id, name, value)

    def _find_or_create(self, run: Any) -> Any:
        client, own_id = self._client, run.info.run_id
        found = client.get_experiment_by_name(self.experiment_name)
        if found is None:
            try:
                client.create_experiment(self.experiment_name)
            except Exception:  # Another run of a sweep may have made it just now.
                if client.get_experiment_by_name(self.experiment_name) is None:
                    raise
            found = client.get_experiment_by_name(self.experiment_name)
        earlier = client.search_runs([found.experiment_id], f"tags.`{self._ID_TAG}` = '{own_id}'")
        if earlier:
            client.update_run(earlier[0].info.run_id, status="RUNNING")
            return earlier[0]
        name = self.run_name or str(run.root_dir)
        return client.create_run(found.experiment_id, tags={self._ID_TAG: own_id}, run_name=name)

    def _log(self, step: int, numbers: dict[str, float]) -> None:
        now = int(1000 * time.time())
        metrics = [
            # MLflow's names cannot hold the brackets of a policy's label.
            self._entities.Metric(
                re.sub(r"[^\w./-]+", "_", name.replace(")", "")), value, now, step
            )
            for name, value in numbers.items()
        ]
        self._client.log_batch(self._id, metrics=metrics)

    def _close(self, error: BaseException | None) -> None:
        if not self._is_borrowed:
            failure = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
            self._client.set_terminated(self._id, "FINISHED" if error is None else failure)


class WandB(_Tracker):
    """Logs to W&B's active run if there is one, and otherwise to a run that a resume continues.

    `options` go to `wandb.init`, as in `WandB(project="heater", mode="offline")`.
    """

    package = "wandb"

    def __init__(self, project: str | None = None, **options: Any) -> None:
        super().__init__()
        self.project, self.options = project, options

    def _open(self, library: Any, run: Any, settings: dict[str, Any]) -> None:
        self._is_borrowed = library.run is not None
        own = {"id": run.info.run_id, "name": str(run.root_dir), "resume": "allow"}
        self._run = library.run or library.init(project=self.project, **own | self.options)
        self._run.config.update(settings, allow_val_change=True)
        # W&B's own step may only rise, and a resumed run repeats the steps since its checkpoint.
        for group in ("train/*", "eval/*"):
            self._run.define_metric(group, step_metric="updates")

    def _log(self, step: int, numbers: dict[str, float]) -> None:
        self._run.log({"updates": step, **numbers})

    def _close(self, error: BaseException | None) -> None:
        if not self._is_borrowed:
            self._run.finish(exit_code=int(error is not None))


def _numbers(group: str, row: Mapping[str, Any]) -> dict[str, float]:
    return {
        f"{group}/{name}": float(value)
        for name, value in row.items()
        if isinstance(value, int | float) and name != "step"
    }
