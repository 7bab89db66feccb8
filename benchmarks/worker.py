"""One side of one comparison in speed.py. It answers each line of input with a line of JSON."""

import json
import resource
import sys
import time
from collections.abc import Callable, Mapping

# It does some work, and returns how many updates or actions that was.
Workload = Callable[[], int]
_SECONDS_A_ROUND = 1


def serve(makers: Mapping[str, Callable[[], Workload]]) -> None:
    work = makers[sys.argv[1]]()
    work()  # Compiling and warming up are not timed.
    _answer(peak_mib=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    for request in map(str.strip, sys.stdin):
        if request == "flops":
            _answer(flops=getattr(work, "flops", lambda: None)())
            continue
        count, began = 0, time.perf_counter()
        while time.perf_counter() - began < _SECONDS_A_ROUND:
            count += work()
        _answer(ms=1000 * (time.perf_counter() - began) / count)


def _answer(**values: float | None) -> None:
    print("answer", json.dumps(values), flush=True)  # The peers print other lines too.
