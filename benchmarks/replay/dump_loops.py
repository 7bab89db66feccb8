"""Writes the compiled loops of speed.py's workloads, whole, for time_loops.py.

Usage: python benchmarks/replay/dump_loops.py FOLDER [workload ...]
"""

import argparse
import sys
from pathlib import Path

import tensorflow as tf
from dump import Dumper
from job import Job

from tf_offrl.config.experiment import Experiment
from tf_offrl.core import devices

sys.path.append(str(Path(__file__).parent.parent))
from workloads_ours import UPDATES, random_dataset

WORKLOADS = ("td3_bc", "sac", "cql", "iql", "qrdqn", "brac_dual", "fqf")


def loop_of(workload: str) -> Job:
    settings = UPDATES[workload][0]
    dumper = Dumper(Experiment(agent=settings), random_dataset(settings), None)
    phase = dumper.learner().current()

    def loop(span: tf.Tensor) -> tf.Tensor:
        zeros = [tf.zeros(step.structured_outputs.shape) for step in phase.steps]
        return phase.loop(span, dumper.variables["seed"].read_value(), zeros)

    module = dumper.module(loop, tf.TensorSpec([2], tf.int32))
    values = {name: dumper.variables[name].numpy() for name in module["reads"]}
    return Job({}, {}, [module], {}, {}, values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    devices.on_a_gpu = lambda: True  # Leaves out the detours that only a CPU needs.
    for workload in options.workloads:
        loop_of(workload).save(options.folder / f"{workload}.npz")


if __name__ == "__main__":
    main()
