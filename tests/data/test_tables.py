import gzip
import json
import re

import numpy as np
import pytest

from tf_offrl import InputError, TableColumns, load_dataset

HEADER = ["episode", "step", "obs_2", "obs_10", "action", "reward", "terminated", "note"]
ROWS = [
    [
        str(e),
        str(t),
        f"{1200.5 + t}",
        f"{-0.25 * t}",
        f"{0.5 + e}",
        f"{t / 4}",
        str(int(e == 2 and t == 2)),
        "café",
    ]
    for e in (2, 10)
    for t in range(3)
]


def csv_text(rows=ROWS, header=HEADER, separator=",", cell=str):
    return "\n".join(separator.join(map(cell, row)) for row in (header, *rows)) + "\n"


def with_column(name, values):
    index = HEADER.index(name)
    return [
        [*row[:index], value, *row[index + 1 :]] for row, value in zip(ROWS, values, strict=True)
    ]


def dated(pattern):
    rows = with_column("step", [pattern.format(day=9 + 2 * t) for t in range(3)] * 2)
    return csv_text(rows[::-1], separator=";")


@pytest.fixture
def load(tmp_path):
    def read(content, name="log.csv", **columns):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_dataset(tmp_path / name, columns=TableColumns(**columns))

    return read


CLEAN = csv_text()
SAVED_OTHERWISE = {
    **{f"separator {s!r}": csv_text(separator=s) for s in (";", "\t", "|", ", ", " ")},
    **{
        encoding: CLEAN.encode(encoding)
        for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")
    },
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "quoted": csv_text(cell=lambda text: f'"{text}"'),
    "decimal commas": csv_text(separator=";").replace(".", ","),
    "thousands": re.sub(r"1(20\d)\.5", r"1.\1+5", csv_text(separator=";"))
    .replace("+", ",")
    .replace("0.", "0,")
    .replace("2.5", "2,5")
    .replace("1.202,5", "1 202,5"),
    "title": "Heater log, exported by action\n\n" + CLEAN,
    "sep line": "sep=;\n" + csv_text(separator=";"),
    "blank rows": CLEAN.replace("\n10,0", "\n\n,,,,,,,\n  \n10,0"),
    "trailing separators": CLEAN.replace("café\n", "café,\n"),
    "repeated header": csv_text(ROWS[:3]) + csv_text(ROWS[3:]),
    "negatives in brackets": re.sub(r"-([\d.]+)", r"(\1)", CLEAN),
    "trailing minus": re.sub(r"-([\d.]+)", r"\1-", CLEAN),
    "full-width digits": CLEAN.replace("1200.5", "１２００．５"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "typographic minus": CLEAN.replace("-", "−").replace("café", ""),
    "units row": csv_text([["", "-", "°C", "m/s2", "1/s", "€", "", ""], *ROWS]),
    "upper case": CLEAN.upper(),
    "words for flags": csv_text(
        with_column("terminated", ["FALSE", "no", "True", "false", "0.0", "F"])
    ),
    "interleaved": csv_text([ROWS[i] for i in (5, 0, 3, 2, 4, 1)]),
    "columns reversed": csv_text([row[::-1] for row in ROWS], HEADER[::-1]),
    "lists": csv_text(
        [[*r[:2], f'"[{r[2]}, {r[3]}]"', *r[4:]] for r in ROWS], [*HEADER[:2], "state", *HEADER[4:]]
    ),
    **{
        p: dated(p)
        for p in (
            "2024-03-{day:02}T10:00:00Z",
            "{day}.03.2024 10:00",
            "3/{day}/24 1:05 PM",
            "{day} March 2024",
        )
    },
}


@pytest.mark.parametrize("label", ["−", "½", "Ã", "→", "ü", "開", "™", "€"])
def test_valid_utf8_is_never_read_as_another_encoding(load, label):
    dataset = load(csv_text(with_column("action", [f"on{label}", "off"] * 3)).replace("café", ""))
    assert set(dataset.action_layout.labels) == {f"on{label}", "off"}


def test_a_row_of_units_is_noted_but_a_row_of_missing_values_is_refused(load):
    assert "line 2 was skipped" in " ".join(load(SAVED_OTHERWISE["units row"]).notes)
    for word in ("n/a", "NaN", "#N/A"):
        with pytest.raises(InputError, match="line 2"):
            load(csv_text([[word] * 8, *ROWS]))


def test_json_lines_may_hold_comments_and_keep_their_line_numbers(load):
    lines = "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in ROWS)
    fenced = f"```json\n# a log\n// of a heater\n{lines}```\n"
    assert load(fenced, "log.jsonl").fingerprint == load(CLEAN).fingerprint
    with pytest.raises(InputError, match="line 5"):
        load(fenced.replace("1201.5", "hot"), "log.jsonl")
    with pytest.raises(InputError, match="is empty"):
        load("\n", "log.jsonl")


@pytest.mark.parametrize("way", SAVED_OTHERWISE)
def test_a_file_as_people_save_it_gives_the_clean_dataset(load, way):
    assert load(SAVED_OTHERWISE[way]).fingerprint == load(CLEAN).fingerprint


def test_the_clean_file_and_what_is_said_about_it(load):
    dataset = load(gzip.compress(CLEAN.encode()), "log.csv.gz")
    assert dataset.observations[1].tolist() == [1201.5, -0.25]
    assert dataset.actions.ravel().tolist() == [2.5] * 3 + [10.5] * 2
    assert dataset.terminated.tolist() == [True, False]
    assert (
        "observation = obs_2, obs_10" in dataset.notes[0]
        and dataset.notes[1] == "Ignored columns: note."
    )


def test_json_with_mixed_types_or_as_one_array(load):
    records = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    records[1] |= {"reward": 0.25, "terminated": False}
    for text in ("\n\n".join(map(json.dumps, records)), json.dumps(records, indent=1)):
        assert load(text, "log.jsonl").fingerprint == load(CLEAN).fingerprint


def test_other_names_are_mapped(load):
    text = csv_text(
        header=["Batch", "n", "Temp (°C)", "flow", "valve", "profit", "tripped", "note"]
    )
    with pytest.raises(InputError, match="no column is named like the observation.*Temp"):
        load(text)
    names = {"action": "valve", "reward": "profit", "terminal": "tripped", "episode": "batch"}
    assert (
        load(text, observation=["Temp (°C)", "flow"], **names).fingerprint
        == load(CLEAN).fingerprint
    )
    with pytest.raises(InputError, match="Did you mean flow"):
        load(text, observation=["flwo"], **names)


@pytest.mark.parametrize("cell", ["n/a", "", "nan", "1e999", "12%"])
def test_a_bad_cell_is_placed_by_file_line_and_column(load, cell):
    text = "Title\n\n" + csv_text(with_column("reward", ["0", "0", "0", "0", cell, "0"])).replace(
        "\n10,0", "\n\n10,0"
    )
    with pytest.raises(InputError, match=r'log.csv, line 9, column "reward": .* is not a number'):
        load(text)


def test_dropping_a_bad_row_cuts_the_episode_and_says_so(load):
    rows = [["1", str(t), str(t), "0", "0.5", "oops" if t == 3 else "1", "0", ""] for t in range(7)]
    dataset = load(csv_text(rows), on_bad_rows="drop")
    assert dataset.observations[:, 0].tolist() == [
        0,
        1,
        2,
        4,
        5,
        6,
    ] and dataset.lengths.tolist() == [2, 2]
    assert "1 rows with bad cells were dropped" in dataset.reader_warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (csv_text([]), "no rows"),
        (CLEAN + "1,2,3,4,5,6,0,a,b\n", "line 8: the row has 9 cells"),
        (CLEAN + CLEAN.splitlines()[2], "line 8 has the same episode and time as .* line 3"),
        (csv_text(header=[*HEADER[:-1], "reward"]), "more than one column is named 'reward'"),
        ("obs;action;reward\n1,234;1;2\n2;1;2\n", "Set TableColumns.decimal"),
        (
            csv_text(with_column("step", ["01/02/2024", "02/01/2024", "03/03/2024"] * 2)),
            "TableColumns.day_first",
        ),
    ],
)
def test_what_cannot_be_read_safely_is_explained(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_actions_may_be_labels_choices_or_amounts(load):
    assert load(csv_text(with_column("action", ["on", "off"] * 3))).action_layout.labels == (
        "off",
        "on",
    )
    whole = csv_text(with_column("action", ["0", "50.0"] * 3))
    assert load(whole).action_layout.values == (0, 50)
    assert load(whole, action_type="continuous").action_layout.high == (50,)


def test_a_lone_done_column_and_skipped_steps_are_flagged(load):
    assert "ignore_done" in load(CLEAN.replace("terminated", "done")).reader_warnings[0]
    rows = [["1", str(t), str(t), "0", "0.5", "1", "0", ""] for t in (0, 1, 2, 7, 8, 9)]
    assert load(csv_text(rows)).lengths.tolist() == [2, 2]


def test_shards_join_in_natural_order(load, tmp_path):
    (tmp_path / "shards").mkdir()
    for name, rows in (("part2", ROWS[:2]), ("part10", ROWS[2:])):
        (tmp_path / "shards" / f"{name}.csv").write_text(
            csv_text([[r[0], *r[2:]] for r in rows], [HEADER[0], *HEADER[2:]])
        )
    assert load_dataset(tmp_path / "shards").fingerprint == load(CLEAN).fingerprint


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.savez(tmp_path / "log.npz", obs=np.array([{}, {}]), action=[0.5, 1], reward=[0, 1])
    with pytest.raises(InputError, match="not Python objects"):
        load_dataset(tmp_path / "log.npz")
