"""Plans a live trial of a policy beside the present controller, and writes what serves it."""

import json
from typing import Any

from absl import flags

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.cli import shared_flags
from tf_offrl.config.experiment import MAX_SEED

_PASSED_ON = (
    *("gain", "share", "trim", "block", "wash_out", "least_time", "outcome_range", "dataset"),
    *("checkpoint", "policy", "seed", "force"),
)


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_checkpoint(values)
    flags.DEFINE_string("policy", None, "NAME or NAME(setting=3); by default the first.", values)
    flags.DEFINE_string("output", None, "The trial's folder, which must be new.", values)
    flags.DEFINE_float("gain", None, "The least gain worth having.", flag_values=values)
    flags.DEFINE_float("share", 0.5, "The share of units that it gets.", flag_values=values)
    flags.DEFINE_string("explore", None, "Add randomness: 0.05, or say how much with =.", values)
    values["explore"].boolean = True  # So that it may stand alone.
    flags.DEFINE_list("trim", [], "The most that an amount may be from the incumbent's.", values)
    flags.DEFINE_string("block", None, "For a plant, a unit's length; twice the wash-out.", values)
    flags.DEFINE_string("wash_out", None, "Three of the plant's slowest time constants.", values)
    flags.DEFINE_string("least_time", "7d", "No gain counts sooner; 0 for a simulation.", values)
    flags.DEFINE_list("outcome_range", [], "The least and the most that a unit can earn.", values)
    flags.DEFINE_string("dataset", None, "The incumbent's log; by default the run's.", values)
    flags.DEFINE_integer("seed", None, "Fixes the arms, for a simulation.", 0, MAX_SEED, values)
    flags.DEFINE_boolean("force", False, "Try a checkpoint that diverged.", values)
    shared_flags.define(values, "trust_env_code")
    shared_flags.define_json(values)


def run(values: flags.FlagValues) -> None:
    root_dir = shared_flags.existing_run(shared_flags.required(values, "root_dir"))
    output = shared_flags.required(values, "output")
    if values.gain is None:
        shared_flags.required(values, "gain")
    explore = _explore(values.explore or "false")
    from absl import logging

    from tf_offrl.workflows.trials.planning import plan_trial

    logging.set_verbosity(logging.ERROR)  # Saving warns of things that do not concern the user.
    given: Any = {name: values[name].value for name in _PASSED_ON}
    result = plan_trial(shared_flags.open_run(values, root_dir), output, explore=explore, **given)
    if values.json:
        print(json.dumps(result))
    unit = "time" if result["block"] else "unit_id"
    judging = console.command_line("judge_trial", trial=output, dataset="live.csv")
    lines = [
        *result["summary"],
        f"Serve it with the serve.py in {output}, which needs NumPy and ONNX Runtime alone:",
        f"  trial = serve.Trial({output!r})",
        f"  action = trial.act({unit}, readings, incumbent=present_action).action",
        f"Log as before, and as often as you like: {judging}",
    ]
    console.say("\n".join(lines))


def _explore(text: str) -> bool | float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--explore takes a number from 0 to 1, or none, not {text!r}.") from None
