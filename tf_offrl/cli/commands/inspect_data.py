"""Describes and checks a dataset."""

import json

import numpy as np
from absl import flags

from tf_offrl.base import console
from tf_offrl.cli import shared_flags
from tf_offrl.config import gin_reader


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_gin(values, "dataset", "env_name")
    flags.DEFINE_string("plot", None, "Draw the data to this .png, .pdf or .svg file.", values)
    shared_flags.define_json(values)


def run(values: flags.FlagValues) -> None:
    from tf_offrl.data.summary import describe_returns, summarize
    from tf_offrl.runs.sources import load_data

    plot = shared_flags.picture_path(values.plot) if values.plot else None
    given = shared_flags.given_settings(values)
    experiment = gin_reader.parse(values.gin_file, values.gin_bindings, given)
    dataset = load_data(experiment)
    summary = summarize(dataset)
    if plot:
        from tf_offrl.plots.dataset import draw_dataset

        draw_dataset(plot, dataset)
        console.say(f"Saved {plot}")
    if values.json:
        print(json.dumps(summary))
        return
    lengths, returns, varied = dataset.lengths, dataset.returns, summary["action_variation"]
    lines = {
        "episodes": f"{summary['episodes']:,} ({summary['terminated']:,} terminated, "
        f"{summary['truncated']:,} truncated)",
        "transitions": f"{summary['transitions']:,}",
        "length": f"{lengths.min():,} to {lengths.max():,}, median {np.median(lengths):,.0f}",
        "return": f"{describe_returns(dataset)}, from {returns.min():.6g} to {returns.max():.6g}"
        if dataset.has_rewards
        else "no reward",
        "observations": dataset.observation_layout.describe(),
        "actions": dataset.action_layout.describe(),
        "also logged": ", ".join(summary["extras"]),
        "variation": ""
        if varied is None
        else f"{varied:.2f} between similar states (0 for a fixed rule, 1 for random actions)",
        "fingerprint": summary["fingerprint"],
    }
    print(experiment.dataset)
    for name, text in lines.items():
        if text:
            print(f"  {name:<14}{text}")
    for note in summary["notes"]:
        print(note)
    for warning in summary["warnings"]:
        print(f"Warning: {warning}")
