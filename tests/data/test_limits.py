"""Limits, as settings and as columns of the data."""

import numpy as np
import pytest

import tf_offrl
from tests.data import logs
from tf_offrl import InputError, Limits, TableColumns
from tf_offrl.config import gin_reader, stored_config
from tf_offrl.config.experiment import Experiment
from tf_offrl.core.limits import Outcome
from tf_offrl.data.statistics import describe_task
from tf_offrl.runs.sources import load_data


def _rows(**more):
    more = {"cost": [1, 2, 3, 4, 5], "done": [0, 0, 0, 0, 1], **more}
    return [row for e in range(3) for row in logs.episode(e, **more)]


def _read(limits, rows=None, **columns):
    path = logs.write("log.csv", rows or _rows())
    return load_data(Experiment(dataset=path, limits=limits, columns=TableColumns(**columns)))


def _values(formula, rows=None, **columns):
    return _read(Limits(mean={formula: 100}), rows, **columns).extras[f"value:{formula}"][:5]


def test_a_limit_gets_a_column_and_the_logs_own_figure_and_changes_no_step():
    dataset = _read(Limits(never=["next.obs > 21.5"], mean={"cost": 12}))
    never, mean = describe_task(dataset, tf_offrl.BC()).limits
    assert (never.label, mean.label) == ("never next.obs > 21.5", "mean cost <= 12")
    assert (mean.logged, mean.steps, mean.per_step) == (15, 5, False)
    np.testing.assert_allclose(dataset.extras[never.column][10:14], [-1.25, -0.75, -1, -0.25])
    assert dataset.fingerprint == _read(Limits()).fingerprint


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("next.cost - prev.cost", [1, 2, 2, 2, 1]),
        ("abs(action - prev.action) + reward", [1, 1.25, 1.75, 2, 1.25]),
        ("cost * (mode == 'hot')", [1, 0, 0, 4, 0]),
    ],
)
def test_a_formula_reads_any_column_of_neighbouring_rows(formula, expected):
    rows = _rows(mode=["hot", "cold", "cold", "hot", "cold"])
    np.testing.assert_allclose(_values(formula, rows), expected)


def test_a_logged_number_is_not_above_itself():
    rows = _rows(obs=[0.1, 0.15, 0.2, 0.25, 0.3], cost=1)
    assert _read(Limits(never="obs > 0.3"), rows).limits[0].logged < 0
    assert _read(Limits(never="obs >= 0.3"), rows).limits[0].logged > 0


def test_a_cost_moves_with_its_action_and_its_blanks_need_a_meaning():
    np.testing.assert_array_equal(_values("cost", action_shift=1)[:4], [2, 3, 4, 5])
    rows = _rows(cost=["", 2, "", 4, ""])
    with pytest.raises(InputError, match=r'line 2, column "cost".*fill'):
        _values("cost", rows)
    np.testing.assert_array_equal(_values("cost", rows, fill={"cost": 0}), [0, 2, 0, 4, 0])
    np.testing.assert_array_equal(_values("cost", rows, fill="hold"), [2, 2, 2, 4, 4])


def test_a_dataset_in_memory_is_read_again_only_for_a_column_that_it_lacks():
    experiment = Experiment(limits=Limits(mean={"cost": 12}))
    assert load_data(experiment, logs.load(_rows())).limits[0].logged == 15
    arrays = logs.arrays()
    held = tf_offrl.Dataset.from_arrays(**arrays, terminals=logs.LAST)
    asked = Outcome("next.observation[0] - action", "report")
    found = load_data(Experiment(), held, outcomes=[asked]).extras[asked.column]
    np.testing.assert_array_equal(found, arrays["observations"][:, 0])
    with pytest.raises(InputError, match="pass the file"):
        load_data(experiment, held)
    given = arrays | {"terminals": logs.LAST, "cost": np.ones(15)}
    assert load_data(experiment, given).limits[0].logged == 5


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"never": ["cots > 3"]}, "names 'cots', which picks out no column.*cost"),
        ({"never": ["2 > 1"]}, "names no column"),
        ({"never": ["cost >"]}, "Limits.never='cost >' cannot be used"),
        ({"mean": {"cost": "three"}}, "finite number for 'cost'"),
        ({"mean": {"cost": float("nan")}}, "finite number for 'cost'"),
        ({"mean": ["cost"]}, "a number for each formula"),
        ({"mean": {"1 / (cost - 2)": 1}}, "not a finite number, in episode 0, step 1"),
        ({"mean": {"cost": 4.9}}, "least that the log shows to be possible is 5"),
    ],
)
def test_a_bad_limit_is_refused_before_training(limits, message):
    with pytest.raises(InputError, match=message):
        describe_task(_read(Limits(**limits)), tf_offrl.BC())


def test_limits_are_bound_in_gin_and_stored(tmp_path):
    bindings = ["Experiment.agent=@BC()", "Limits.never=['`a b` > 1']", "Limits.mean={'c': 3}"]
    experiment = gin_reader.parse([], bindings)
    assert experiment.limits == Limits(never=["`a b` > 1"], mean={"c": 3.0})
    stored = stored_config.from_json(stored_config.to_json(experiment), tmp_path)
    again = gin_reader.parse(base=stored_config.reading_to_gin(experiment))
    assert stored.limits == again.limits == experiment.limits


@pytest.mark.parametrize(
    ("formula", "term"),
    [
        ("cost - 20 * max(0, `obs` - 80)", "20 * max(0, `obs` - 80) is 0"),
        ("0.1 * (cost - 5 * (obs > 80) + 1)", "5 * (obs > 80) is 0"),
        ("where(obs > 80, -100, cost)", "obs > 80 is 0"),
        ("cost - 2 * max(0, obs - 8) + 3", None),
    ],
)
def test_a_term_of_the_reward_that_never_varies_is_named(formula, term):
    warned = logs.warned(logs.load(_rows(), reward_formula=formula))
    assert (f"the term {term}" in warned and "Limits" in warned) if term else "term " not in warned
