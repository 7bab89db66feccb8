"""Makes tables and learning curves from any set of runs."""

from pathlib import Path

from absl import flags

from tf_offrl.base import console, files
from tf_offrl.cli import shared_flags
from tf_offrl.workflows.report.table_formats import FORMATS


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string("root_dir", [], "A folder to search for runs. Repeatable.", values)
    flags.DEFINE_enum("format", "markdown", list(FORMATS), "What to print.", values)
    flags.DEFINE_string(
        "output", None, "A folder to write every format to, with curves.png.", values
    )


def run(values: flags.FlagValues) -> None:
    from tf_offrl.workflows.report.results import find_results
    from tf_offrl.workflows.report.tables import build_tables, draw_learning_curves

    results = find_results(
        [Path(path).expanduser() for path in shared_flags.required(values, "root_dir")]
    )
    tables = build_tables(results)
    shown = (
        [tables["scores"]] if values.format == "csv" else tables.values()
    )  # CSV holds one table.
    print("\n".join(map(FORMATS[values.format][0], shown)), end="")
    if "problems" in tables:
        console.warn(f"{len(tables['problems'].rows)} runs have no result, and count as missing.")
    if values.output:
        folder = Path(values.output).expanduser()
        for render, suffix in FORMATS.values():
            for name, table in tables.items():
                files.write_text(folder / f"{name}{suffix}", render(table))
            if "problems" not in tables:
                (folder / f"problems{suffix}").unlink(missing_ok=True)
        draw_learning_curves(folder / "curves.png", results)
        console.say(f"Saved the tables and curves.png in {folder}")
