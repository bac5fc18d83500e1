"""The intervals as they narrow."""

import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from tqdm import tqdm

from tab_bench.formatting.tables import shortened
from tab_bench.racing.heat import Heat
from tab_bench.racing.outcome import interval_text

_LOG_LINE_SECONDS = 10
_ENDINGS = {"better": "is beaten", "worse": "wins", "equivalent": "is equivalent"}  # each line names the opponent
_HALF = 10  # characters on each side of 0


class Display:
    """A terminal gets a line for each opponent, which is drawn anew. A log or a notebook gets one now and then."""

    def __init__(self, heats: Sequence[Heat], show: bool) -> None:
        names = shortened([heat.opponent for heat in heats], 16)
        self._heats, self._names = heats if show else [], [name.ljust(max(map(len, names))) for name in names]
        self._shown, self._due = [0] * len(heats), [0.0] * len(heats)
        self._bars = [
            tqdm(desc=self._line(i), bar_format="{desc}", position=i, leave=False, ncols=79, nrows=20)
            for i in range(len(self._heats) if sys.stderr.isatty() else 0)
        ]

    def show(self) -> None:
        for i, heat in enumerate(self._heats):
            if len(heat.counted) == self._shown[i]:
                continue
            if self._bars:
                self._bars[i].set_description_str(self._line(i))
            elif heat.next_cell is None or time.monotonic() > self._due[i]:
                self._due[i] = time.monotonic() + _LOG_LINE_SECONDS
                with suppress(OSError):  # nobody reads this any more, which is no reason to stop
                    print(self._line(i), file=sys.stderr, flush=True)
            else:
                continue
            self._shown[i] = len(heat.counted)

    def close(self) -> None:
        for bar in reversed(self._bars):
            bar.close()

    def _line(self, i: int) -> str:
        heat, bound = self._heats[i], self._heats[i].rules.bound
        low, high = heat.intervals[-1] if heat.intervals else (-bound, bound)
        inside = range(round(_HALF * low / bound), round(_HALF * high / bound) + 1)
        picture = "".join("|" if not at else "=" if at in inside else "." for at in range(-_HALF, _HALF + 1))
        state = "" if heat.verdict == "undecided" else f" {_ENDINGS[heat.verdict]}"
        return f"{self._names[i]} [{picture}] {interval_text(low, high)} {len(heat.counted)}/{len(heat.cells)}{state}"
