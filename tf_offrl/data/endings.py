"""Where episodes end, and which of their last rows are steps."""

from collections.abc import Callable

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.data import arrays
from tf_offrl.data.rows import Observations, Rows, flags_of

_SAMPLE = 200


class Endings:
    """`last` marks each episode's last row, and `lacks_next` rows with no next observation."""

    def __init__(self, rows: Rows, n_rows: int, place: str, locate: Callable[[int], str]) -> None:
        self._place, self._locate = place, locate
        self.terminal = flags_of(rows.terminals, n_rows, "terminals", place)
        self._timeouts = flags_of(rows.timeouts, n_rows, "timeouts", place)
        self._final = flags_of(rows.final_rows, n_rows, "final_rows", place)
        self.last = self.terminal | self._timeouts | self._final
        self.last |= flags_of(rows.cuts, n_rows, "cuts", place)
        self.last[-1] = True
        if rows.timeouts_win:
            self.terminal &= ~self._timeouts
        self.lacks_next = np.full(n_rows, rows.next_observations is None)
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def cut_at_jumps(
        self, observed: Observations, following: Observations, drop_resets: bool
    ) -> None:
        leads_on = np.zeros_like(self.last)
        for block in arrays.blocks(observed.n_rows - 1, observed.layout.size):
            successors = observed[block.start + 1 : block.stop + 1]
            same = np.isclose(following[block], successors, rtol=1e-6, atol=1e-7)
            leads_on[block] = same.reshape(len(same), -1).all(axis=1)
        truncated = np.flatnonzero((self._timeouts & ~self.terminal)[:-1])
        if len(jumps := np.flatnonzero(~leads_on & ~self.last)):
            self.last[jumps] = True
            self.warnings.append(
                f"In {len(jumps):,} rows with no end flag, the next observation differs from the "
                f"following row's observation. Each was read as a truncation. {self._first(jumps)}"
            )
        if 2 * leads_on[truncated].sum() > len(truncated):
            self._judge_resets(truncated[leads_on[truncated]], observed, drop_resets)

    def cut_at_limit(self, limit: int) -> None:
        before, start = self.last.copy(), 0
        for last in np.flatnonzero(before):
            self.last[start + limit - 1 : last : limit] = True
            start = int(last) + 1
        if len(cuts := np.flatnonzero(self.last & ~before)):
            self.warnings.append(
                f"Time limits are not marked, so {len(cuts):,} episodes were cut at the "
                f"environment's limit of {limit:,} steps. {self._first(cuts)}"
            )

    def episodes(
        self, ignore_done: bool, every_row: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each episode's last row, its number of steps, which may be 0, and if it terminated."""
        last_rows = np.flatnonzero(self.last)
        terminated, final = self.terminal[last_rows] & (not ignore_done), self._final[last_rows]
        terminated |= every_row
        # With no next observation, a truncated episode's last row is only a final observation.
        unused = self.lacks_next[last_rows] & ~terminated & ~final
        lengths = np.diff(last_rows, prepend=-1) - (unused | final)
        if not lengths.any():
            raise InputError(
                f"{self._place}: no transition is usable, because every episode is one row with no "
                "next observation. If each row is a whole decision, mark it as terminal, or for a "
                "table set TableColumns.one_step=True."
            )
        if not lengths.all():
            self.warnings.append(
                f"{(lengths == 0).sum():,} episodes were dropped: each was one row with no next "
                f"observation. {self._first(last_rows[lengths == 0])}"
            )
        if unused.any():
            self.notes.append(
                f"The last row of each truncated episode ({unused.sum():,} in all) has no next "
                "observation. It counts in the return but is not trained on."
            )
        return last_rows, lengths, terminated

    def _judge_resets(self, rows: np.ndarray, observed: Observations, drop: bool) -> None:
        """Environments that reset by themselves return the new first observation as the next."""

        def moves(among: np.ndarray) -> list[float]:
            pairs = (
                observed[row : row + 2].astype(float) for row in among[:: 1 + len(among) // _SAMPLE]
            )
            return [np.abs(pair[1] - pair[0]).sum() for pair in pairs]

        inside, move = np.flatnonzero(~self.last[: 100 * _SAMPLE]), np.median(moves(rows))
        if not move or not len(inside):
            return
        said = f"In {len(rows):,} truncated rows, the next observation is the next episode's first"
        if drop and move > 2 * np.quantile(moves(inside), 0.9):
            self.lacks_next[rows] = True
            said += ", and lies far away. That is a reset, so those rows are not trained on."
        else:
            said += ". If the environment was reset there, leave the next observations out."
        self.warnings.append(f"{said} {self._first(rows)}")

    def _first(self, rows: np.ndarray) -> str:
        return f"The first: {self._locate(int(rows[0]))}."
