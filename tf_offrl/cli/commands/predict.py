"""Writes the policy's action beside each logged one, and says what differs and what drifted."""

import json
from typing import Any

from absl import flags

from tf_offrl.base import console, files
from tf_offrl.cli import shared_flags
from tf_offrl.config.experiment import MAX_SEED

_MOST_DRIFTS, _WORTH_NAMING = 10, 0.1


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_checkpoint(values)
    flags.DEFINE_string("dataset", None, "The log, which is read as the run's data was.", values)
    flags.DEFINE_string("output", None, "The .csv or .parquet file to write.", values)
    flags.DEFINE_string("policy", None, "NAME or NAME(setting=3); by default the first.", values)
    flags.DEFINE_integer("seed", 0, "Drives a random policy's noise.", 0, MAX_SEED, values)
    flags.DEFINE_string("plot", None, "The picture; by default a .png beside the output.", values)
    shared_flags.define(values, "trust_env_code")
    shared_flags.define_json(values)


def run(values: flags.FlagValues) -> None:
    root_dir = shared_flags.existing_run(shared_flags.required(values, "root_dir"))
    dataset, output = (shared_flags.required(values, name) for name in ("dataset", "output"))
    plot = shared_flags.picture_path(values.plot) if values.plot else None
    from tf_offrl.workflows.predict import predict

    summary = predict(
        shared_flags.open_run(values, root_dir),
        dataset,
        files.user_path(output),
        checkpoint=values.checkpoint,
        policy=values.policy,
        seed=values.seed,
        plot=plot,
    )
    print(json.dumps(summary) if values.json else "\n".join(_actions(summary) + _inputs(summary)))
    console.say(f"Saved {summary['output']} and {summary['plot']}")


def _actions(summary: dict[str, Any]) -> list[str]:
    if not summary["compared"]:
        return [f"None of the {summary['rows']:,} rows could be compared with the log."]
    how = "chooses otherwise" if summary["discrete"] else "differs by over a tenth of the range"
    lines = [f"The policy {how} in {summary['changed']:.1%} of {summary['compared']:,} rows."]
    for each in summary["actions"]:
        if summary["discrete"]:
            figures = f"{each['logged']:.1%} of the log, {each['policy']:.1%} of the policy"
        else:
            figures = (
                f"mean {each['logged']:.4g} in the log and {each['policy']:.4g} in the policy, "
                f"{each['distance']:.3g} apart on average"
            )
        lines.append(f"  {each['name']}: {figures}")
    if inputs := [each for each in summary["depends_on"] if each["explained"] >= _WORTH_NAMING]:
        places = (f"{each['name']} is near {each['most_near']:.4g}" for each in inputs[:3])
        lines.append(f"They differ most where {', or '.join(places)}.")
    return lines


def _inputs(summary: dict[str, Any]) -> list[str]:
    outside = summary["valid"] - summary["in_range"]
    lines = [f"{outside:.1%} of the rows lie outside what training saw."]
    if n_invalid := round((1 - summary["valid"]) * summary["rows"]):
        lines.append(f"{n_invalid:,} rows are not valid, and got the fallback action.")
    for name, count in list(summary["unusable"].items())[:_MOST_DRIFTS]:
        lines.append(f"  {name}: {count:,} cells are blank, unreadable or an unseen category")
    drifted = [each for each in summary["drift"] if each["drifted"]]
    if summary["drift"]:
        lines.append("These inputs have drifted:" if drifted else "No input has drifted.")
    for each in drifted[:_MOST_DRIFTS]:
        lines.append(
            f"  {each['name']}: mean {each['mean']:.4g}, and {each['trained_mean']:.4g} in training"
            + (
                f"; out of range in {each['outside']:.1%} of the rows"
                if each["outside"] > 0
                else ""
            )
            + ("; it never changes" if each["stuck"] else "")
        )
    return lines + (
        [f"  and {len(drifted) - _MOST_DRIFTS:,} more"] if len(drifted) > _MOST_DRIFTS else []
    )
