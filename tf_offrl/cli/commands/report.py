"""Makes tables and learning curves from any set of runs."""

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
    from tf_offrl.workflows.report.labels import with_labels
    from tf_offrl.workflows.report.output import write_tables
    from tf_offrl.workflows.report.results import find_results
    from tf_offrl.workflows.report.tables import build_tables, save_curves

    folders = [files.user_path(path) for path in shared_flags.required(values, "root_dir")]
    results = with_labels(find_results(folders))
    tables = build_tables(results)
    if values.output:
        write_tables(files.user_path(values.output), tables)
    # CSV holds one table.
    shown = [tables["scores"]] if values.format == "csv" else tables.values()
    print("\n".join(FORMATS[values.format][0](table) for table in shown if table.rows), end="")
    if n_missing := len(tables["problems"].rows):
        console.warn(f"{n_missing} runs have no result, and count as missing.")
    if n_warned := sum(bool(result.warnings) for result in results):
        console.warn(f"{n_warned} runs were warned of during training.")
    if values.output:
        with console.forgiving("The curves were not drawn"):
            save_curves(files.user_path(values.output) / "curves.png", results)
        console.say(f"Saved the report in {values.output}")
