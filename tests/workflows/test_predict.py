"""Shadow mode: the policy's action beside each logged one."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tf_offrl as rl
from tests.support import KEY, close, set_up, toy_dataset
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.evaluation.numpy_policy import LoadedPolicy
from tf_offrl.export.guards import Guarded
from tf_offrl.export.shadow import shadow
from tf_offrl.workflows.predict import predict

TINY = {"train_steps": 2, "actor_layers": (8,), "batch_size": 8}


def month(seed, n=70):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "time": pd.date_range("2026-01-01", periods=n, freq="5min"),
            "obs_room": rng.uniform(16, 26, n),
            "obs_wind": rng.uniform(0, 9, n),
            "obs_sun": rng.uniform(0, 9, n),
            "obs_mode": rng.choice(["day", "=night"], n),
            "action": rng.uniform(0, 100, n),
        }
    )


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    columns = rl.TableColumns(reward_formula="-abs(next.obs_room - 21)")
    settings, folder = rl.BC(**TINY, normalize_observations=True), tmp_path_factory.mktemp("plant")
    return rl.train(settings, month(0), folder, columns=columns, jit_compile=False)


def test_every_logged_row_gets_an_action_and_drift_is_named(cli, plant):
    log = month(1).assign(obs_room=lambda f: 32 + 1.8 * f.obs_room, obs_wind=4.5, action=0)
    log.rename(columns={"obs_sun": "OBS_SUN"}).to_csv("new.csv", index=False)
    flags = ("predict", f"--root_dir={plant.root_dir}", "--dataset=new.csv", "--output=out/a.csv")
    summary, written = json.loads(cli(*flags, "--json").out), pd.read_csv("out/a.csv")
    expected = plant.policy()(log)[:, 0]
    close(written.policy_action, expected, 1e-3)
    assert (written.time == log.time.astype(str)).all() and (written.logged_action == 0).all()
    assert written.valid.all() and not written.in_range.any()
    assert set(written.obs_mode) == {"day", "'=night"} and Path("out/a.png").is_file()
    drifted = {each["name"]: each["stuck"] for each in summary["drift"] if each["drifted"]}
    assert drifted == {"obs_room": False, "obs_wind": True}
    close(summary["actions"][0]["distance"], expected.mean(), 1e-3)
    Path("out/a.csv").write_text(Path("out/a.csv").read_text() + "a note")
    assert "has been changed since" in cli(*flags, status=2).err


def test_a_missing_column_is_named_and_a_new_one_is_passed_over(plant, tmp_path):
    with pytest.raises(rl.InputError, match=r"lacks \['obs_sun'\]"):
        predict(plant, month(1).drop(columns="obs_sun"), Path("a.csv"))
    assert not list(tmp_path.iterdir())
    assert predict(plant, month(1).assign(obs_rain=0), Path("a.csv"))["valid"] == 1


def test_rows_need_no_logged_action_and_decisions_no_context(cli):
    rng = np.random.default_rng(0)
    ads = {
        "seg": rng.choice(list("abc"), 60),
        "action": rng.integers(1, 5, 60),
        "cost": rng.random(60),
    }
    Path("new.csv").write_text("id,seg\nx,a\ny,b\nz,c\n")
    for name, observation in (("segments", ["seg"]), ("none", [])):
        columns = rl.TableColumns(observation=observation, reward_formula="-cost", one_step=True)
        agent = rl.BC(train_steps=1, actor_layers=(8,), batch_size=4)
        run = rl.train(agent, rl.load_dataset(ads, columns=columns), name, jit_compile=False)
        cli("predict", f"--root_dir={name}", "--dataset=new.csv", f"--output={name}.csv")
        expected = run.policy()(pd.DataFrame({"seg": list("abc")}))
        assert pd.read_csv(f"{name}.csv")["policy_action"].tolist() == expected.tolist()


def test_a_bad_cell_costs_only_its_own_row(cli, plant):
    clean = month(1)
    log = clean.astype({"obs_room": object})
    log.loc[3, "obs_room"], log.loc[5, "obs_room"], log.loc[0, "obs_wind"] = None, "ERR", np.inf
    log.loc[7, "obs_mode"], log.loc[9, "obs_mode"], log.loc[11, "action"] = "dusk", None, None
    log.to_csv("new.csv", index=False)
    flags = ("predict", f"--root_dir={plant.root_dir}", "--dataset=new.csv", "--output=a.csv")
    summary, written = json.loads(cli(*flags, "--json").out), pd.read_csv("a.csv")
    bad = [0, 3, 5, 7, 9]
    assert len(written) == 70 and np.flatnonzero(~written.valid).tolist() == bad
    expected = plant.policy()(clean)[:, 0]
    expected[bad] = month(0).action[:-1].mean()
    close(written.policy_action, expected, 1e-3)
    assert written.obs_mode[7] == "dusk" and written.isna().sum().sum() == 5
    assert written.obs_room[[3, 5]].isna().all() and np.isnan(written.logged_action[11])
    assert summary["unusable"] == {"obs_room": 2, "obs_wind": 1, "obs_mode": 2}
    distance = abs(clean.action - expected).drop([*bad, 11]).mean()
    close([summary["compared"], summary["actions"][0]["distance"]], [64, distance], 1e-3)
    assert "5 rows are not valid" in cli(*flags).out


@pytest.mark.parametrize("dead", [{"obs_mode": "dusk"}, {"obs_mode": None}, {"obs_sun": "fault"}])
def test_a_dead_column_leaves_no_valid_row(plant, dead):
    summary = predict(plant, month(1).assign(**dead), Path("a.parquet"))
    assert (summary["valid"], summary["changed"]) == (0, None)
    assert (
        summary["unusable"] == dict.fromkeys(dead, 70) and len(pd.read_parquet("a.parquet")) == 70
    )


@pytest.mark.parametrize(("known", "new"), [(["on", "off"], "boost"), ([0, 1], 7)])
def test_an_unseen_logged_choice_is_shown_and_not_compared(known, new):
    log = pd.DataFrame({"obs_zone": ["1", "2"] + ["north"] * 18, "action": known * 10})
    run = rl.train(rl.BC(**TINY), log.assign(terminal=1), "run", jit_compile=False)
    later = pd.DataFrame({"obs_zone": [1, 2, 3], "action": [known[1], new, known[0]]})
    summary = predict(run, later.assign(terminal=1), Path("a.csv"))
    written = pd.read_csv("a.csv")
    assert written.logged_action.tolist() == later.action.tolist()
    assert written.valid.tolist() == [True, True, False] and summary["compared"] == 1


def test_a_history_holds_the_logged_actions_and_starts_again_with_each_episode():
    dataset = toy_dataset()
    settings = rl.BC(**TINY, frame_stack=2, stack_actions=True, normalize_observations=False)
    setup = set_up(settings, dataset)
    user_policy = UserPolicy(setup.agent, setup.task)
    found = shadow(Guarded(user_policy), dataset, 0, jit_compile=False)["action"]
    firsts = dataset.observations[dataset.observation_starts]
    close(found[dataset.starts], LoadedPolicy(user_policy)(firsts))
    layout = setup.task.actions
    state = {
        "frames": tf.constant(firsts),
        "started": tf.ones(len(firsts)),
        "past_actions": tf.constant(
            (dataset.actions[dataset.starts] - layout.centre) / layout.half_width
        ),
    }
    seconds = tf.constant(dataset.observations[dataset.observation_starts + 1])
    close(found[dataset.starts + 1], user_policy.step([seconds], state, KEY)[0])


def test_a_long_episode_keeps_its_history_from_one_compiled_loop_to_the_next():
    dataset = toy_dataset(lengths=(700, 3))
    setup = set_up(rl.BC(**TINY, frame_stack=3), dataset)
    user_policy = UserPolicy(setup.agent, setup.task)
    found = shadow(Guarded(user_policy), dataset, 0, jit_compile=True)["action"]
    policy = LoadedPolicy(user_policy)
    close(found[:700], [policy(observation) for observation in dataset.observations[:700]])


def test_a_row_with_no_time_is_acted_on_in_its_place(plant):
    log = month(1)
    log.assign(time=log.time.mask(log.index.isin([5, 6, 40]))).to_csv("new.csv", index=False)
    assert predict(plant, "new.csv", Path("a.csv"))["valid"] == 1
    close(pd.read_csv("a.csv").policy_action, plant.policy()(log)[:, 0], 1e-3)


@pytest.mark.parametrize("mask", [{"action_mask": "a|b"}, {"action_mask_a": 1, "action_mask_b": 1}])
def test_a_row_with_no_mask_is_not_valid(mask):
    log = month(0, 20).drop(columns="obs_mode").assign(action=["a", "b"] * 10, **mask)
    run = rl.train(rl.BC(**TINY), log, "run", jit_compile=False)
    log.loc[3, [*mask][-1]] = None
    log.to_csv("new.csv", index=False)
    predict(run, "new.csv", Path("a.csv"))
    assert pd.read_csv("a.csv").query("not valid").step.tolist() == [3]
