"""The published locomotion scores are those of stored runs, under today's presets."""

import dataclasses
import json
import re

from benchmarks import scores
from benchmarks.testbed import gains
from tests.support import PROJECT

LOGS = ("hopper-medium", "halfcheetah-medium", "walker2d-medium")


def test_each_presets_row_comes_from_runs_of_that_preset():
    page = (PROJECT / "docs/results.md").read_text().partition("\n### ")[0]
    rows = re.findall(r"^\| `(\w+)` \| (.*) \|$", page, re.MULTILINE)
    assert {"brac_dual", "bear", "qgpo", "diffuser"} <= {preset for preset, _ in rows}
    stored = scores.last_scores(scores.read())
    for preset, row in rows:
        _, seeds, _, _, *cells = row.split(" | ")
        found = [stored.get((preset, (), "", log), {}) for log in LOGS]
        assert cells == [scores.as_cell(each) if each else "not run" for each in found], preset
        assert seeds == ", ".join(map(str, sorted(set().union(*found)))), preset


def test_the_mixed_logs_table_comes_from_stored_runs():
    section = (PROJECT / "docs/results.md").read_text().split("\n### ")[1]
    (_, *logs), _, *rows = (
        row.split(" | ") for row in re.findall(r"^\| (.*) \|$", section, re.MULTILINE)
    )
    stored = scores.last_scores(scores.read())
    assert len(rows) == 5
    for preset, *cells in rows:
        assert cells == [scores.as_cell(stored[preset.strip("`"), (), "", log]) for log in logs]


def test_a_run_from_before_a_setting_existed_had_its_default():
    record = next(r for r in scores.read() if r.preset == "rebrac" and not r.changes)
    older = {name: value for name, value in record.settings.items() if name != "max_shift"}
    assert dataclasses.replace(record, settings=older).changes == ("max_shift=None",)


def test_the_plants_table_is_that_of_the_stored_logs():
    page = (PROJECT / "docs/improve.md").read_text()
    logs = [*map(json.loads, gains.RESULTS.read_text().splitlines())]
    for name, *cells in gains.table(logs):
        assert re.search(rf"^\| `{name}`.* \| {re.escape(' | '.join(cells))} \|", page, re.M), name
    for figure in gains.summary(logs).values():
        assert f"| {figure} |" in page
