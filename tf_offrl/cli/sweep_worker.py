"""One run of a sweep, ending at once if the sweep dies. It takes a gin file and import paths."""

import os
import sys
import threading
from pathlib import Path

from tf_offrl.base.errors import INTERRUPTED_STATUS
from tf_offrl.cli import main, run_summary
from tf_offrl.config import gin_reader


def _end_with_the_sweep() -> None:
    os.read(0, 1)  # The sweep never writes, so this returns only when it is gone.
    os._exit(1)


def _train(config: Path) -> None:
    from tf_offrl.workflows.train.offline import run_offline

    # The sweep has just written this file from statements that it checked, so it is trusted.
    flags = {"Experiment.root_dir": str(config.parent)}
    if run := run_offline(gin_reader.parse(flags=flags, base=config.read_text(encoding="utf-8"))):
        run_summary.summarize(run)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_sweep, daemon=True).start()
    main.prepare_process()
    sys.path += [path for path in sys.argv[2:] if path not in sys.path]
    sys.exit(main.status_of(lambda: _train(Path(sys.argv[1])), INTERRUPTED_STATUS))
