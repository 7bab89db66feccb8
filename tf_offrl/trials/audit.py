"""Whether the trial that ran is the one that was planned."""

import math

import numpy as np

from tf_offrl.trials import serve, statistics
from tf_offrl.trials.ledger import Ledger
from tf_offrl.trials.matching import LiveLog, Match, are_near
from tf_offrl.trials.plan import Plan
from tf_offrl.trials.units import Units

_MOST_ASTRAY, _LEAST_ASTRAY = 0.25, 10  # A share of an arm's steps, and a number of them.
_N_REPLAYED = 300
_ARMS = (serve.INCUMBENT, serve.CANDIDATE)


class Audit:
    """Each of `problems` breaks the trial. `overridden` marks the steps that did otherwise."""

    def __init__(
        self, plan: Plan, ledger: Ledger, log: LiveLog, match: Match, units: Units
    ) -> None:
        self.problems = [f"{name} has changed since the trial began." for name in ledger.changed]
        self.is_paired = match.row >= 0
        # A logged amount may be the actuator's reading, and a little off the command.
        slack = np.maximum(log.action_slack, 0.01 * np.ptp(np.nan_to_num(ledger.action), axis=0))
        slack = np.where(log.action_slack > 0.5, log.action_slack, slack)
        self.overridden = self.is_paired & ~are_near(log.action[match.row], ledger.action, slack)
        self._check_arms(plan, ledger)
        self._check_actions(ledger, slack)
        misread = ~are_near(log.observation[match.row], ledger.observation, log.reading_slack)
        if share := _share_astray(misread[self.is_paired]):
            self.problems.append(
                f"In {share:.0%} of the steps, the log has other readings than the policy was "
                "given. Check their names and units, and that this is the trial's log."
            )
        lost = units.judged[units.lost[units.judged] > 0]
        arms, shares = ledger.arms[lost], ledger.shares[lost]
        self.n_lost = len(lost) - int(arms.sum()), int(arms.sum())
        # The worst logged outcome may understate what a lost row hides.
        self.may_hide_losses = bool(
            (arms - shares).sum() > 1.64 * math.sqrt((shares * (1 - shares)).sum())
        )
        if statistics.is_unbalanced(arms, shares).any():
            self.problems.append(
                f"Rows are missing for {self.n_lost[1]:,} of the candidate's units and "
                f"{self.n_lost[0]:,} of the incumbent's, which chance cannot explain. Put them "
                "in the log, or if outcomes come late, say how late with --wait."
            )
        if not self.problems:
            self._replay(ledger, slack)

    def _check_arms(self, plan: Plan, ledger: Ledger) -> None:
        units = zip(ledger.names, ledger.shares, ledger.arms, strict=True)
        if wrong := [name for name, p, arm in units if arm != serve.assign(plan.salt, name, p)]:
            self.problems.append(
                f"The ledger gives {len(wrong):,} units another arm than their hash does, such "
                f"as {wrong[0]}."
            )
        if statistics.is_unbalanced(ledger.arms, ledger.shares).any():
            self.problems.append(
                f"{ledger.arms.sum():,} of {len(ledger.arms):,} units got the candidate, which "
                "is too far from its share. Something is choosing which units enter the trial."
            )

    def _check_actions(self, ledger: Ledger, slack: np.ndarray) -> None:
        """Only where the arms disagree can a row show that it got the wrong one."""
        other = np.where(ledger.acted[:, None], ledger.incumbent, ledger.proposed)
        tells = self.is_paired & (self.overridden | ~are_near(ledger.action, other, slack))
        for arm, name in enumerate(_ARMS):
            if share := _share_astray(self.overridden[tells & (ledger.arms[ledger.unit] == arm)]):
                self.problems.append(
                    f"In the {name}'s arm, {share:.0%} of the logged actions that could tell the "
                    "arms apart are not those that the trial gave. Take and log step.action."
                )

    def _replay(self, ledger: Ledger, slack: np.ndarray) -> None:
        """Asks the planned policy again, in case something else wrote the ledger."""
        steps = np.flatnonzero(ledger.arms[ledger.unit])
        steps = steps[:: 1 + len(steps) // _N_REPLAYED]
        trial, n_other = serve.Trial(ledger.folder), 0
        for step, (entry, stored) in zip(steps, ledger.entries(steps.tolist()), strict=True):
            again = trial.decide(entry, trial.memory_before(stored, entry["time"]))[0]
            vector = trial.policy.actions.to_vector(again.action)
            n_other += not are_near(vector, ledger.action[step], slack)
        if n_other > len(steps) // 100:  # Another processor may break a tie the other way.
            self.problems.append(
                f"In {n_other:,} of {len(steps):,} steps that were replayed, the planned policy "
                "would not have taken the ledger's action."
            )


def _share_astray(flags: np.ndarray) -> float:
    """0 for as few as an operator's overrides or a logger's slips would explain."""
    is_many = flags.sum() >= _LEAST_ASTRAY and flags.mean() > _MOST_ASTRAY
    return float(flags.mean()) if is_many else 0.0
