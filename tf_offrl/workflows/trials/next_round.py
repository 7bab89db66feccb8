"""What a trial adds to its own log, for `improve` to learn from."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.reading.settle import FLAGGED_END, SOURCE_ROW
from tf_offrl.runs import trial_record
from tf_offrl.runs.judgement import Judgement
from tf_offrl.runs.run import Run
from tf_offrl.trials.plan import RUN
from tf_offrl.trials.statistics import BETTER
from tf_offrl.workflows.trials.judging import judge

_NO_DENSITY = 1e30  # An amount that was not drawn, which therefore gets no weight.
_FEW = 0.05


class Round:
    """A trial that has been judged on the log `source`."""

    def __init__(self, folder: Path, source: Any, *, trusted: bool) -> None:
        self._folder, self._found = folder, judge(folder, source, 0, trusted)[0]
        if problems := self._found.audit.problems:
            raise InputError(f"The ledger in {folder} cannot vouch for this log. {problems[0]}")
        self.salt = self._found.plan.salt

    def with_propensities(self, log: Dataset) -> Dataset:
        """`log` was read with its rows marked. A step that the trial did not choose was certain."""
        found, extras, layout = self._found, dict(log.extras), log.action_layout
        rows = extras.pop(SOURCE_ROW, np.arange(log.n_transitions))
        extras.pop(FLAGGED_END, None)
        if not (layout.discrete or found.plan.explore):  # Neither arm has a density.
            return dataclasses.replace(log, extras=extras)
        # Of rows from before the trial, nothing says how their actions were chosen.
        if np.mean(found.match.unit < 0) > _FEW and "propensity" not in extras:
            return dataclasses.replace(log, extras=extras)
        ledger, is_known = found.ledger, found.audit.is_paired & ~found.audit.overridden
        has_density = not (layout.discrete or (layout.is_choice | (layout.whole or False)).all())
        is_known &= (ledger.propensity > 0) & (ledger.acted | (not has_density))
        by_row = np.full(max(rows.max(), found.log.place.max()) + 1, np.nan)
        by_row[found.log.place[found.match.row[is_known]]] = ledger.propensity[is_known]
        otherwise = extras.get("propensity", _NO_DENSITY if has_density else 1.0)
        extras["propensity"] = np.where(np.isnan(by_row[rows]), otherwise, by_row[rows]).astype(
            "f4"
        )
        note = f"The propensities come from the ledger in {self._folder}."
        return dataclasses.replace(log, extras=extras, notes=(*log.notes, note))

    def is_proven(self, run: Run) -> bool:
        """Whether `run` is the policy to beat. One that was never judged is taken as deployed."""
        found, step = self._found, self._found.plan.checkpoint
        tried = trial_record.weights_digest(self._folder / RUN, step)
        if trial_record.weights_digest(run.root_dir, step) == tried:
            return found.verdict == BETTER and not found.was_trimmed
        earlier = Judgement.find(run.root_dir)
        return not earlier or earlier.result.get("verdict") == BETTER

    @property
    def shortfall(self) -> float:
        """How much less the two arms earned together than the one that is to be kept."""
        found = self._found
        is_kept = found.ledger.arms[found.units.judged] == (found.verdict == BETTER)
        if not is_kept.any():
            return 0.0
        return max(0.0, float(found.outcomes[is_kept].mean() - found.outcomes.mean()))
