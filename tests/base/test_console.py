import types

import pytest

from tf_offrl.base import console


@pytest.mark.parametrize(
    ("value", "shown"),
    [(-1224.26, "-1224.3"), (1, "1.0"), (0, "0.0"), (0.7818, "0.78"), (-0.00671, "-0.0067")],
)
def test_a_small_return_keeps_its_digits(value, shown):
    assert console.rounded(value) == shown


def test_progress_in_a_log_is_a_line_now_and_then_and_does_not_time_compiling(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(console, "time", types.SimpleNamespace(time=lambda: now[0]))
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])
    with console.Progress("main", 4000, "updates") as progress:
        for now[0] in (100, 110, 120, 130):
            progress.update(1000)
    assert capsys.readouterr().err == "main: 3,000/4,000 updates, 100.00 updates/s, 00:10 left\n"
