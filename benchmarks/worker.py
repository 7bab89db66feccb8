"""The loop that both sides of speed.py run: read a workload's name, and print its time."""

import sys
import time
from collections.abc import Callable

# It does some work, and returns how many updates or actions that was.
Workload = Callable[[], int]


def serve(makers: dict[str, Callable[[], Workload]]) -> None:
    ready: dict[str, Workload] = {}
    for name in map(str.strip, sys.stdin):
        if name not in ready:
            ready[name] = makers[name]()
            ready[name]()  # Compiling and warming up are not timed.
        count, began = 0, time.perf_counter()
        while time.perf_counter() - began < 1:
            count += ready[name]()
        print("ms", 1000 * (time.perf_counter() - began) / count, flush=True)
