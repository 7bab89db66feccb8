"""One run of a sweep: train_offline, ending at once if the sweep dies."""

import os
import threading

from tf_offrl.cli.main import main


def _end_with_the_sweep() -> None:
    os.read(0, 1)  # The sweep never writes, so this returns only when it is gone.
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_sweep, daemon=True).start()
    main("train_offline")
