"""Makes tables and pictures from any set of runs."""

from absl import flags

from tf_offrl.base import console, files
from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.cli import shared_flags
from tf_offrl.workflows.report.table_formats import FORMATS


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string("root_dir", [], "A folder to search for runs. Repeatable.", values)
    flags.DEFINE_enum("format", "markdown", list(FORMATS), "What to print.", values)
    flags.DEFINE_multi_string(
        "table", [], "Print only this one, such as overall. Repeatable.", values
    )
    flags.DEFINE_string("output", None, "A folder for every format, and the pictures.", values)
    flags.DEFINE_multi_string(
        "policy", [], "NAME, AGENT.NAME or all, in place of the default. Repeatable.", values
    )
    flags.DEFINE_boolean(
        "pool_draws", False, "Count datasets of one name and other contents as one task.", values
    )
    flags.DEFINE_multi_string(
        "pool", [], "Count datasets that match, say, 'hopper-*' as one task. Repeatable.", values
    )


def run(values: flags.FlagValues) -> None:
    from tf_offrl.workflows.report import labels, output
    from tf_offrl.workflows.report.policies import with_policies
    from tf_offrl.workflows.report.results import find_results
    from tf_offrl.workflows.report.study import Study
    from tf_offrl.workflows.report.tables import TABLES

    folders = [files.user_path(path) for path in shared_flags.required(values, "root_dir")]
    if unknown := [name for name in values.table if name not in TABLES]:
        raise InputError(f"There is no table {unknown[0]!r}. {suggestion(unknown[0], TABLES)}")
    if values.format == "csv" and len(values.table) > 1:
        raise InputError("CSV holds one table. Give one --table, or write them all with --output.")
    results = labels.with_pooled_draws(
        find_results(folders), values.pool, namesakes=values.pool_draws
    )
    study = Study(with_policies(labels.with_labels(results), values.policy))
    tables = {name: build(study) for name, build in TABLES.items()}
    if values.output:
        output.write_tables(files.user_path(values.output), tables)
    names = values.table or (["scores"] if values.format == "csv" else tables)
    shown = [tables[name] for name in names if tables[name].rows]
    print("\n".join(map(FORMATS[values.format][0], shown)), end="")
    if n_missing := len({result.root_dir for result in study.results if result.problem}):
        console.warn(f"{n_missing} runs have no result, and count as missing.")
    if n_warned := sum(bool(result.warnings) for result in results):
        console.warn(f"{n_warned} runs were warned of during training.")
    if any("fingerprint=" in dataset for dataset in study.datasets):
        console.say(
            "Datasets of one name have different contents, so each counts as a task. If they are "
            "draws of one task, pass --pool_draws."
        )
    if values.output:
        output.draw_pictures(files.user_path(values.output), study)
        console.say(f"Saved the report in {values.output}")
