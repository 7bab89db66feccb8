"""The tf-offrl command: choosing a subcommand, and turning errors into exit statuses."""

import atexit
import gc
import importlib
import io
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from absl import flags

from tf_offrl.base import console
from tf_offrl.base.errors import InputError, TrainingError, suggestion

COMMANDS = {
    "improve": "go from a log to a judged, exported policy",
    "train_offline": "train from a dataset; the same command again resumes",
    "evaluate": "roll out a run's checkpoints",
    "inspect_data": "describe and check a dataset",
    "train_online": "learn by interaction, from scratch or from an offline run",
    "collect_data": "record a policy as a Minari dataset",
    "convert_data": "write any readable dataset as a Minari dataset",
    "select_policy": "rank checkpoints without a simulator",
    "export_policy": "write a policy for TensorFlow, ONNX Runtime, TFLite or TF-Agents",
    "predict": "shadow mode: a policy's action beside each logged one",
    "plan_trial": "plan a live trial of a policy beside the present controller",
    "judge_trial": "judge a trial from its log so far",
    "sweep": "train agents x datasets x seeds x bindings",
    "report": "make tables and plots from runs",
}


def main(command: str | None = None) -> NoReturn:
    """The entry point of `tf-offrl`, and with a `command`, of its script in run/."""
    prepare_process()
    sys.exit(run([command, *sys.argv[1:]] if command else sys.argv[1:]))


def prepare_process() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that clean-ups run.
    # Importing TensorFlow and tracing make millions of lasting objects, which the collector would
    # search again and again, and once more at the exit.
    gc.set_threshold(50_000, 20, 100)
    atexit.register(gc.freeze)


def run(arguments: Sequence[str]) -> int:
    return status_of(lambda: _dispatch(arguments))


def status_of(work: Callable[[], None], if_interrupted: int = 1) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A path need not be valid text.
            stream.reconfigure(errors="backslashreplace")
    try:
        work()
    except InputError as error:
        console.say(f"Error: {error}")
        return 2
    except (TrainingError, OSError) as error:
        console.say(f"Error: {error}")
        return 1
    except KeyboardInterrupt as interrupt:
        console.say(str(interrupt) or "Stopped.")
        return if_interrupted
    return 0


def _dispatch(arguments: Sequence[str]) -> None:
    if not arguments or arguments[0] in ("--help", "-h", "help"):
        listed = "\n".join(f"  {name:<15}{job}" for name, job in COMMANDS.items())
        print(f"Usage: tf-offrl COMMAND [flags]\n\n{listed}\n\nEach command has its own --help.")
        return
    if arguments[0] == "--version":
        print(importlib.import_module("tf_offrl").__version__)
        return
    name = arguments[0]
    if name not in COMMANDS:
        raise InputError(f"There is no command {name!r}. {suggestion(name, COMMANDS)}")
    command = importlib.import_module(f"tf_offrl.cli.commands.{name}")
    values = flags.FlagValues()
    command.define_flags(values)
    if {"--help", "-h", "--helpfull", "--helpshort"} & set(arguments):
        print(f"{command.__doc__}\n\nFlags:")
        for flag_name in values:
            dashes = "--[no]" if values[flag_name].boolean else "--"
            print(f"  {dashes + flag_name:<24}{values[flag_name].help.splitlines()[0].rstrip(';')}")
        return
    try:
        extra = values(list(arguments))[1:]
    except flags.UnrecognizedFlagError as error:
        hint = suggestion(f"--{error.flagname}", [f"--{known}" for known in values])
        raise InputError(f"{name} has no flag --{error.flagname}. {hint}") from None
    except flags.Error as error:
        raise InputError(str(error)) from None
    if extra:
        raise InputError(f"Unexpected argument {extra[0]!r}. Flags are written --name=value.")
    command.run(values)
