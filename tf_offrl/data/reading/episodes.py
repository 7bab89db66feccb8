"""Gathering the rows, once all is decided, into episodes."""

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.core.layouts import ObservationLayout
from tf_offrl.data import arrays, cache, packed
from tf_offrl.data.reading.log import Log
from tf_offrl.data.reading.observations import Flatten


class Episodes:
    """`steps` has the rows that are trained on. The rest is for each episode that has any."""

    def __init__(self, log: Log, lacks_next: np.ndarray, rewards: np.ndarray) -> None:
        self._log, self._lasts, n_rows = log, np.flatnonzero(log.last), log.lengths()
        ignores_done = log.request.ignore_done and not log.settings.one_step
        final = log.final[self._lasts]
        self._ended = (log.terminal[self._lasts] & (not ignores_done)) | log.request.to_act_on
        # With no next observation, a truncated episode's last row is only a final observation.
        unused = lacks_next[self._lasts] & ~self._ended & ~final
        self._lengths, self._firsts = n_rows - (unused | final), self._lasts - n_rows + 1
        if not (kept := self._lengths > 0).any():
            raise InputError(
                f"{log.title}: no transition is usable, because every episode is one row with no "
                "next observation. If each row is a whole decision, mark it as terminal, or for a "
                "table set TableColumns.one_step=True."
            )
        if not kept.all():
            log.warnings.append(
                f"{(~kept).sum():,} episodes were dropped, as each was one row with no next "
                f"observation: {log.places(self._lasts[~kept])}."
            )
        if unused.any():
            log.notes.append(
                f"The last row of each truncated episode ({unused.sum():,} in all) has no next "
                "observation. It counts in the return but is not trained on."
            )
        self.steps = np.delete(np.arange(len(log), dtype=np.int32), self._lasts[unused | final])
        self.lengths, self.terminated = self._lengths[kept], self._ended[kept]
        self.returns = np.add.reduceat(rewards, self._firsts, dtype=np.float64)[kept]

    def observations(
        self, layout: ObservationLayout, flatten: Flatten, on_disk: bool
    ) -> np.ndarray:
        """Each episode's T + 1."""
        log, now = self._log, self._log.parts["observation"]
        sizes = np.where(self._lengths > 0, self._lengths + 1, 0)
        is_flat = now[0].values.shape[1:] == layout.shape and now[0].values.dtype == layout.dtype
        if "final" in log.parts and is_flat and len(now) == 1 and sizes.sum() == len(log):
            if isinstance(now[0].values, np.ndarray) and not layout.parts[0].categories:
                return arrays.aligned(now[0].values, layout.dtype)  # It needs no copy.
        offsets, later = np.cumsum(sizes) - sizes, log.parts.get("next_observation", [])
        table = packed.zeros(int(sizes.sum()), layout, on_disk)
        for block in arrays.blocks(len(log), layout.size):
            rows = np.arange(block.start, block.stop)
            episodes = np.searchsorted(self._lasts, rows)
            steps, lengths = rows - self._firsts[episodes], self._lengths[episodes]
            slots, values = offsets[episodes] + steps, flatten(now, block)
            table[slots[lengths > 0]] = values[lengths > 0]
            # A last row that is itself a step leaves one more slot. After a termination, any
            # finite filler serves.
            is_last = log.last[block] & (steps < lengths)
            table[slots[is_last] + 1] = values[is_last]
            if later and is_last.any():
                is_last &= ~np.any([series.absent[block] for series in later], axis=0)
                table[slots[is_last] + 1] = flatten(later, block)[is_last]
        return table


def keep_on_disk(log: Log, layout: ObservationLayout) -> bool:
    """Refuses data that fits neither in memory nor in the cache."""
    width = sum(series.width for series in log.parts["action"])
    row_bytes = layout.row_bytes + 4 * width + 10
    what = f"{log.title}: {len(log):,} rows"
    return cache.needs_disk(len(log) * row_bytes, what, log.request.streaming)
