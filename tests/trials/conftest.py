"""A shop and a room, each with a small trained policy and a planned trial."""

import shutil

import numpy as np
import pandas as pd
import pytest

import tf_offrl as rl

SMALL = {"actor_layers": (16,), "batch_size": 64, "normalize_observations": True}


def customers(n, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "customer": [f"c-{seed}-{i}" for i in range(n)],
            "segment": rng.choice(["new", "loyal"], n),
            "basket": rng.uniform(10, 90, n).round(2),
        }
    )


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """The policy gives new customers a coupon, and the others a call."""
    log, rng = customers(600, 0), np.random.default_rng(0)
    log["offer"] = np.where(log.segment == "new", "coupon", "call")
    log.loc[::10, "offer"] = "email"
    log["profit"], log["cost"] = rng.normal(size=600).round(3), rng.uniform(0, 2, 600).round(2)
    log.to_csv((folder := tmp_path_factory.mktemp("shop")) / "log.csv", index=False)
    columns = rl.TableColumns(
        observation=["segment", "basket"], action=["offer"], reward="profit", one_step=True
    )
    limits = rl.Limits(never=["offer == 'call' and basket < 15"], mean={"cost": 1.5})
    agent = rl.BC(train_steps=150, actor_learning_rate=0.02, **SMALL)
    run = rl.train(agent, folder / "log.csv", folder / "run", columns=columns, limits=limits)
    rl.plan_trial(run, folder / "trial", gain=0.5, least_time=0, seed=0)
    return folder


@pytest.fixture(scope="session")
def room(tmp_path_factory):
    """One plant, whose policy sees its last readings and actions, and holds a lost reading."""
    rng, n = np.random.default_rng(0), 1200
    log = pd.DataFrame({"time": pd.date_range("2026-01-01", periods=n, freq="10min")})
    log["valve"], log["mode"] = rng.uniform(0, 100, n).round(1), rng.choice(["day", "night"], n)
    log["room"] = (15 + 0.1 * log.valve.ewm(alpha=0.3).mean().shift(fill_value=50)).round(3)
    log.to_csv((folder := tmp_path_factory.mktemp("room")) / "log.csv", index=False)
    columns = rl.TableColumns(
        observation=["room", "mode"],
        action=["valve"],
        reward_formula="-abs(next.room - 20)",
        fill={"room": "hold"},
        missing=[-999],
    )
    agent = rl.BC(
        train_steps=150, actor_learning_rate=0.003, frame_stack=3, stack_actions=True, **SMALL
    )
    limits = rl.Limits(never=["next.room > 24"])
    run = rl.train(agent, folder / "log.csv", folder / "run", columns=columns, limits=limits)
    options = {"wash_out": "1h", "trim": 20, "explore": True, "least_time": 0, "seed": 0}
    rl.plan_trial(run, folder / "trial", gain=1, **options)
    return folder


@pytest.fixture
def fresh(tmp_path):
    """Copies a planned trial to `trial`, with a plan that differs by `changes`."""
    from tf_offrl.base import files
    from tf_offrl.trials import ledger, serve

    def copy(folder, **changes):
        shutil.rmtree(trial := tmp_path / "trial", ignore_errors=True)
        shutil.copytree(folder / "trial", trial, ignore=shutil.ignore_patterns("ledger*"))
        plan = files.read_json_object(trial / serve.PLAN) | {"root_dir": str(tmp_path / "gone")}
        files.write_json(trial / serve.PLAN, plan | changes)
        ledger.create(trial)
        return serve.Trial(trial)

    return copy
