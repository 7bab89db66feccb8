"""A whole trial through the scripts, served by a Python that cannot import TensorFlow."""

import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from tests.support import script

SHOP = """
import csv, random, sys
sys.modules["tensorflow"] = sys.modules["tf_offrl"] = None
sys.path.insert(0, sys.argv[1])
from serve import Trial

trial, gain, rng = Trial(sys.argv[1]), float(sys.argv[2]), random.Random(0)
with open("live.csv", "w", newline="") as file:
    log = csv.writer(file)
    log.writerow(["customer", "segment", "basket", "offer", "profit", "cost"])
    for customer in range(200):
        seen = {"segment": rng.choice(["new", "loyal"]), "basket": rng.randint(20, 80)}
        offer = trial.act(f"c{customer}", seen, incumbent={"offer": "email"}).action["offer"]
        profit = rng.gauss(gain * (offer != "email"), 1)
        log.writerow([f"c{customer}", *seen.values(), offer, profit, rng.random()])
"""


def command(name, *flags):
    done = subprocess.run([*script(name), *flags, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_gain_is_found_a_harm_is_stopped_and_dropped_rows_prove_nothing(shop):
    def serve(trial, gain):
        python = os.environ.get("TF_OFFRL_TEST_SERVING_PYTHON", sys.executable)
        subprocess.run([python, "-c", SHOP, trial, str(gain)], check=True)
        return pd.read_csv("live.csv")

    def judge(trial):
        return command("judge_trial", f"--trial={trial}", "--dataset=live.csv")["verdict"]

    shutil.copytree(shop / "run", "run")
    for trial in ("good", "bad"):
        flags = ("--root_dir=run", "--gain=0.5", "--least_time=0", "--seed=3")
        command("plan_trial", *flags, f"--output={trial}")
    serve("good", 0.8)
    assert judge("good") == "better"
    assert command("export_policy", "--root_dir=run", "--output=policy")["verdict"] == "better"
    log = serve("bad", -0.6)
    log[(log.offer == "email") | (log.profit > 0)].to_csv("live.csv", index=False)
    assert judge("bad") != "better"
    log.to_csv("live.csv", index=False)
    assert judge("bad") == "harm" and (serve("bad", 0).offer == "email").all()
