"""Exports a checkpoint's policy, in the user's units, and checks the export against it."""

import json

from absl import flags

from tf_offrl.base import console, files
from tf_offrl.base.errors import listed
from tf_offrl.cli import shared_flags


def define_flags(values: flags.FlagValues) -> None:
    shared_flags.define_checkpoint(values)
    flags.DEFINE_string("policy", None, "NAME or NAME(setting=3); by default the first.", values)
    formats = ["saved_model", "onnx", "tflite", "tf_agents"]
    flags.DEFINE_enum("format", "saved_model", formats, "What to write.", values)
    flags.DEFINE_string(
        "output", None, "The folder to write, or for onnx and tflite the file.", values
    )
    flags.DEFINE_list("max_change", [], "The most that an action may move in a step.", values)
    flags.DEFINE_list(
        "fallback", [], "The action for invalid input; by default the usual one.", values
    )
    flags.DEFINE_boolean("overwrite", False, "Replace an earlier export.", values)
    flags.DEFINE_boolean(
        "force", False, "Export a checkpoint that diverged, or that improve did not prove.", values
    )
    shared_flags.define(values, "trust_env_code")
    shared_flags.define_json(values)


def run(values: flags.FlagValues) -> None:
    root_dir = shared_flags.existing_run(shared_flags.required(values, "root_dir"))
    output = files.user_path(shared_flags.required(values, "output"))
    from absl import logging

    from tf_offrl.workflows.export_policy import export_policy

    logging.set_verbosity(logging.ERROR)  # Saving warns of things that do not concern the user.
    described = export_policy(
        shared_flags.open_run(values, root_dir),
        output,
        values.format,
        checkpoint=values.checkpoint,
        policy=values.policy,
        overwrite=values.overwrite,
        max_change=values.max_change,
        fallback=values.fallback,
        force=values.force,
    )
    if values.json:
        print(json.dumps(described))
    console.say(
        f"Exported {described['agent']}'s policy {described['policy']} at step "
        f"{described['step']:,} to {output}\n"
        "Reloaded, its actions differ from the checkpoint's by at most "
        f"{described['largest_difference']:.1g}."
    )
    action = described["action"]
    feeds_state = described["stateful"] and values.format != "tf_agents"
    lines = [
        ("input", f"{name}: float32 [{', '.join(map(str, ['batch', *entry['shape']]))}]")
        for name, entry in described["inputs"].items()
    ]
    state = ", next_policy_state" if feeds_state else ""
    fallback = action["labels"][action["fallback"]] if action["labels"] else action["fallback"]
    lines += [
        ("outputs", ", ".join(described["outputs"]) + state),
        ("columns", listed(described["observation_columns"])),
        ("action", listed(action["columns"])),
        ("labels", listed(action["labels"])),
        ("invalid", f"input gives valid=false and the action {_short(fallback)}"),
    ]
    for label, text in lines:
        if text:
            console.say(f"  {label:<8}{text}")
    if serving := described.get("serving"):
        module = serving["server"].removesuffix(".py")
        incumbent = ", incumbent=present_action" if serving["trim"] else ""
        console.say(
            f"{output.with_name(serving['server'])} serves it with NumPy and ONNX Runtime alone:\n"
            f"  from {module} import Policy\n"
            f"  step = Policy({output.name!r}).act(readings{incumbent})"
        )
        if serving["trim"]:
            console.warn(
                f"The trial proved it only within {_short(serving['trim'])} of the present "
                f"controller's action. {serving['server']} keeps it there, and the model does not."
            )
    elif feeds_state:
        console.say(
            "This policy keeps state: start each episode with zeros, then feed next_policy_state "
            "back."
        )


def _short(action: object) -> str:
    if isinstance(action, list):
        return f"[{listed(list(map(_short, action)), 12)}]"
    return f"{action:.4g}" if isinstance(action, float) else str(action)
