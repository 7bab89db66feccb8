"""Exports a checkpoint's policy, in the user's units, and checks the export against it."""

from absl import flags

from tf_offrl.base import console, files
from tf_offrl.cli import shared_flags


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_checkpoint(values)
    flags.DEFINE_string("policy", None, "NAME or NAME(setting=3); by default the first.", values)
    formats = ["saved_model", "tflite", "tf_agents"]
    flags.DEFINE_enum("format", "saved_model", formats, "What to write.", values)
    flags.DEFINE_string("output", None, "The folder to write, or for tflite the file.", values)
    flags.DEFINE_boolean("overwrite", False, "Replace an earlier export.", values)
    shared_flags.define(values, "trust_env_code")


def run(values: flags.FlagValues) -> None:
    root_dir = shared_flags.existing_run(shared_flags.required(values, "root_dir"))
    output = files.user_path(shared_flags.required(values, "output"))
    from absl import logging

    from tf_offrl.workflows.export_policy import export

    logging.set_verbosity(logging.ERROR)  # Saving warns of things that do not concern the user.
    described = export(
        shared_flags.open_run(values, root_dir),
        output,
        values.format,
        checkpoint=values.checkpoint,
        policy=values.policy,
        overwrite=values.overwrite,
    )
    console.say(
        f"Exported {described['agent']}'s policy {described['policy']} at step "
        f"{described['step']:,} to {output}\n"
        "Reloaded, its actions differ from the checkpoint's by at most "
        f"{described['largest_difference']:.1g}."
    )
    for name, entry in described["inputs"].items():
        console.say(f"  input   {name}: float32 {['batch', *entry['shape']]}".replace("'", ""))
    for label, names in (
        ("columns", described["observation_columns"]),
        ("action", described["action"]["columns"]),
    ):
        if names:
            console.say(f"  {label:<8}{', '.join(names)}")
    if described["stateful"]:
        console.say(
            "This policy keeps state: call initial_state(n), then step(observation, state, seed)."
        )
