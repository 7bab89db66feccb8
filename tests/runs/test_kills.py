import json
import os
import subprocess
import sys

import pytest

from tests.support import PROJECT
from tests.tiny_agents import CASES


@pytest.mark.slow
def test_after_100_kills_every_agent_ends_with_the_bits_of_an_unbroken_run():
    done = subprocess.run(
        [sys.executable, "-m", "tests.runs.kill_scenario", "100", *CASES],
        env={**os.environ, "PYTHONPATH": str(PROJECT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-6000:]
    counts = json.loads(done.stdout)
    print(len(CASES), "agents:", counts)
    assert sum(counts.values()) == 100 and min(counts["save"], counts["evaluation"]) >= 20
