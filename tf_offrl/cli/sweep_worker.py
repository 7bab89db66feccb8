"""Runs of a sweep, ending at once if the sweep dies.

It takes a file for the runs' exit statuses, a JSON list of their folders, and import paths.
"""

import functools
import json
import os
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path

from tf_offrl.base.errors import INTERRUPTED_STATUS
from tf_offrl.cli import main, run_summary
from tf_offrl.config import gin_reader
from tf_offrl.data import snapshot
from tf_offrl.workflows.sweep.workers import CONFIG_FILE, LOG_FILE, SNAPSHOT


def _end_with_the_sweep() -> None:
    os.read(0, 1)  # The sweep never writes, so this returns only when it is gone.
    os._exit(1)


def _train(root_dir: Path) -> int:
    def work() -> None:
        from tf_offrl.workflows.train.offline import run_offline

        # The sweep has just written this file from statements that it checked, so it is trusted.
        config = (root_dir / CONFIG_FILE).read_text(encoding="utf-8")
        experiment = gin_reader.parse(flags={"Experiment.root_dir": str(root_dir)}, base=config)
        data = snapshot.read(Path(os.environ[SNAPSHOT])) if os.environ.get(SNAPSHOT) else None
        if run := run_offline(experiment, data):
            run_summary.summarize(run)

    return main.status_of(work, INTERRUPTED_STATUS)


def _train_together(root_dirs: Sequence[Path], statuses: Path) -> None:
    from tf_offrl.training.together import Member, run_together
    from tf_offrl.workflows.train.interrupts import Interrupts

    def train(root_dir: Path) -> None:
        try:
            status = _train(root_dir)
        except Exception:
            traceback.print_exc()
            status = 1
        with statuses.open("a") as file:
            print(json.dumps([str(root_dir), status]), file=file)

    with Interrupts().shared():
        run_together(
            [
                Member(functools.partial(train, root_dir), functools.partial(_log_to, root_dir))
                for root_dir in root_dirs
            ]
        )


def _log_to(root_dir: Path) -> None:
    """Moves the descriptors, so that what TensorFlow prints goes to that run's log too."""
    with (root_dir / LOG_FILE).open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(log.fileno(), stream.fileno())


def run() -> None:
    threading.Thread(target=_end_with_the_sweep, daemon=True).start()
    main.prepare_process()
    folders = [Path(folder) for folder in json.loads(sys.argv[2])]
    if len(folders) == 1:
        sys.exit(_train(folders[0]))
    _train_together(folders, Path(sys.argv[1]))
