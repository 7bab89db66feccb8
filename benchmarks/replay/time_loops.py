"""Times dumped loops on a GPU through JAX's client, taking turns with d3rlpy on the same GPU.

Usage: python benchmarks/replay/time_loops.py FOLDER
"""

import contextlib
import dataclasses
import os
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
from job import Job

sys.path.append(str(Path(__file__).parent.parent))
from speed import D3RLPY_AGENTS, ask, spread
from worker import Workload, serve

_SIDES = ("ours", "d3rlpy", "d3rlpy_compiled")
_UPDATES_A_CALL = 500
_ROUNDS = 3


def our_loop(path: Path) -> Workload:
    import jax
    from jax._src.lib import xla_client

    jax.config.update("jax_enable_x64", True)
    job, device = Job.load(path), jax.devices()[0]
    (module,) = job.phases
    program = device.client.compile_and_load(
        module["text"], xla_client.DeviceList((device,)), xla_client.CompileOptions()
    )
    span = np.array([0, _UPDATES_A_CALL], "i4")
    inputs = jax.device_put([span, *(job.shared[name] for name in module["reads"])])
    # The loop gives the step that it reached. It may overwrite its inputs, so it gets copies.
    return lambda: int(program.execute([array.copy() for array in inputs])[0])


def d3rlpy_updates(name: str, *, compiled: bool) -> Workload:
    from workloads_d3rlpy import CONFIGS, updates

    CONFIGS[name] = dataclasses.replace(CONFIGS[name], compile_graph=compiled)
    work = updates(name, "cuda:0")
    return lambda: sum(work() for _ in range(10))


def compare(folder: Path) -> None:
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with contextlib.ExitStack() as stack:

        def start(side: str, path: Path) -> subprocess.Popen:
            command, pipe = [sys.executable, __file__, side, str(path)], subprocess.PIPE
            worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
            return stack.enter_context(worker)

        workers = {
            path.stem: [
                start(side, path) for side in _SIDES[: 1 + 2 * (path.stem in D3RLPY_AGENTS)]
            ]
            for path in sorted(folder.glob("*.npz"))
        }
        for worker in (worker for sides in workers.values() for worker in sides):
            ask(worker, "peak_mib")  # Nothing is timed until all have compiled.
        print("| workload | ms | d3rlpy | with `compile_graph` | times faster than its best |")
        for name, sides in workers.items():
            times = list(zip(*([ask(w, "ms") for w in sides] for _ in range(_ROUNDS)), strict=True))
            ours, *theirs = map(statistics.median, times)
            ratio = [f"{min(theirs) / ours:.1f}"] if theirs else []
            print(f"| {' | '.join([name, *map(spread, times), *ratio])} |", flush=True)


if __name__ == "__main__":
    target = Path(sys.argv[-1])
    if len(sys.argv) == 2:
        compare(target)
    else:
        serve(
            {
                "ours": lambda: our_loop(target),
                "d3rlpy": lambda: d3rlpy_updates(target.stem, compiled=False),
                "d3rlpy_compiled": lambda: d3rlpy_updates(target.stem, compiled=True),
            }
        )
