"""What the cluster tests do inside their own network. Importing this starts no TensorFlow."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

RUN = Path(__file__).parents[2] / "run"
PATIENCE = 600


@contextlib.contextmanager
def two_workers(*flags, second=()):
    """Each runs in a folder of its own, as on two machines, and logs to output<rank>."""
    cluster, workers = {"worker": ["127.0.0.1:2222", "127.0.0.1:2223"]}, []
    try:
        for rank, own_flags in enumerate([(), second]):
            Path(f"machine{rank}").mkdir(exist_ok=True)
            config = {"cluster": cluster, "task": {"type": "worker", "index": rank}}
            command = [sys.executable, RUN / "train_offline.py", *flags, *own_flags]
            with open(f"output{rank}", "w") as output:
                workers.append(
                    subprocess.Popen(
                        [*command, "--gin_bindings=Experiment.strategy='multi_worker'"],
                        cwd=f"machine{rank}",
                        env={**os.environ, "TF_CONFIG": json.dumps(config)},
                        stdout=output,
                        stderr=output,
                    )
                )
        yield workers
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
        print(*(Path(f"output{rank}").read_text()[-1500:] for rank in range(len(workers))))


def statuses(workers):
    return [worker.wait(PATIENCE) for worker in workers]


def wait_for(pattern, *processes):
    deadline = time.monotonic() + PATIENCE
    while not list(Path().glob(pattern)):
        assert all(process.poll() is None for process in processes) and time.monotonic() < deadline
        time.sleep(0.005)


def kill_a_worker_and_resume(*flags):
    with two_workers(*flags) as workers:
        wait_for("machine0/run/checkpoints/ckpt-*.index", *workers)
        workers[1].kill()
        assert workers[0].wait(PATIENCE) == 1
    assert "Lost contact" in Path("output0").read_text()
    with two_workers(*flags) as workers:
        assert statuses(workers) == [0, 0]


def train_to_the_end(*flags):
    with two_workers(*flags) as workers:
        assert statuses(workers) == [0, 0]


def signal_a_worker(*flags):
    with two_workers(*flags) as workers:
        wait_for("machine0/run/checkpoints/ckpt-*.index", *workers)
        workers[1].send_signal(signal.SIGTERM)
        assert statuses(workers) == [1, 1]


def give_the_second_worker_other_data(*flags):
    with two_workers(*flags, second=["--n_train=400"]) as workers:
        assert statuses(workers) == [2, 2]


def kill_a_sweep_and_run_it_again(*flags):
    def sweep(root_dir):
        return [sys.executable, RUN / "sweep.py", *flags, f"--root_dir={root_dir}"]

    subprocess.run(sweep("unbroken"), check=True, timeout=PATIENCE)
    with subprocess.Popen(sweep("killed")) as process:
        wait_for("killed/**/ckpt-*.index", process)
        process.kill()
    assert len(list(Path().glob("killed/**/curves.png"))) < 3
    subprocess.run(sweep("killed"), check=True, timeout=PATIENCE)


@contextlib.contextmanager
def ray_cluster(n_nodes):
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        cluster.add_node(num_cpus=1, include_dashboard=False, node_ip_address="127.0.0.1")
        for _ in range(n_nodes - 1):
            cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1")
        yield f"--ray_address={cluster.address}"
    finally:
        cluster.shutdown()


def the_same_on_two_ray_nodes(*flags):
    with ray_cluster(2) as address:
        kill_a_sweep_and_run_it_again(*flags, address)


def sweep_on_ray_from_within(folder, *flags):
    with ray_cluster(1) as address:
        command = [sys.executable, RUN / "sweep.py", *flags, address]
        subprocess.run(command, cwd=folder, check=True, timeout=PATIENCE)
