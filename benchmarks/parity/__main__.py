"""Runs the peers, and stores their numbers for tests/agents/test_parity.py.

Usage: python -m benchmarks.parity [--peers=FOLDER]
"""

import argparse
import subprocess
from pathlib import Path

from benchmarks.speed import HERE, python_of

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=HERE / ".peers", help="Their environments.")
    peers = parser.parse_args().peers.resolve()
    for library in ("d3rlpy", "di_engine"):
        command = [python_of(library, peers), "-m", f"benchmarks.parity.run_{library}"]
        subprocess.run(command, cwd=HERE.parent, check=True)
