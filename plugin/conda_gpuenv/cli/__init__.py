"""The command line. Each command is a module with `configure(parser)` and `run(args) -> Outcome`."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from dataclasses import replace
from importlib import import_module
from typing import NoReturn

from conda_gpuenv import __version__
from conda_gpuenv.cli.hints import fitted
from conda_gpuenv.cli.output import Outcome, report
from conda_gpuenv.install.undo.signals import interruptible
from conda_gpuenv.models.findings import Code, Finding, Refusal

COMMANDS = {
    "create": "Plan, install, wire and check a new environment.",
    "plan": "Show what would be installed, and why each newer build lost.",
    "update": "Bring an environment to a changed spec or lock.",
    "add": "Add packages to an environment and to its spec.",
    "remove": "Remove packages from an environment and from its spec.",
    "undo": "Take back the last add, remove or update.",
    "why": "Say who needs a package, and what holds it at its version.",
    "list": "Show the environments, and whether each still fits this machine.",
    "lock": "Write one file with a plan for each target.",
    "kernel": "Register an environment with Jupyter.",
    "detect": "Describe this machine, as a table to paste into a spec.",
    "doctor": "Check or repair any environment.",
    "explain": "Give the cause and the cure for an error log.",
    "inspect": "Show the GPUs that a library, wheel or conda package serves.",
    "init": "Start a spec, from a recipe, an environment or a requirements file.",
    "recipe": "List, show, add and remove recipes.",
    "export": "Write a plan for a machine that lacks the plugin or a network.",
    "clean": "Free the cache of what no environment uses.",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Refusal.of(Code.USAGE, f"{self.prog}: {message}", f"See `{self.prog} --help`.")


def parse(arguments: Sequence[str], program: str) -> argparse.Namespace:
    parser = _Parser(prog=program, description="GPU environments that run, or a refusal that says why not.")
    parser.add_argument("-V", "--version", action="version", version=f"conda-gpuenv {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        # Only the chosen command is imported: most need conda, and some machines have none.
        if arguments[0] == name:
            module = import_module(f"{__name__}.{name}")
            module.configure(subparser)
            subparser.set_defaults(run=module.run)
    return parser.parse_args(arguments)


def _outcome(arguments: Sequence[str], program: str, output: argparse.Namespace) -> Outcome:
    """Run the command. `output` receives its --json and --quiet, once they are parsed."""
    try:
        args = parse(arguments, program)
        output.json, output.quiet = args.json, args.quiet
        # With --json, whatever conda or a library prints must stay out of the one object.
        with interruptible(), redirect_stdout(sys.stderr) if args.json else nullcontext():
            try:
                outcome: Outcome = args.run(args)
            except Refusal as refusal:
                outcome = Outcome(refusal.findings)
        return replace(outcome, findings=[fitted(finding, args, arguments) for finding in outcome.findings])
    except Refusal as refusal:
        return Outcome(refusal.findings)
    except KeyboardInterrupt:
        return Outcome([Finding(Code.CANCELLED, "Interrupted.", "Run the same command again to finish.")])
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("conda", "libmambapy", "conda_libmamba_solver"):
            raise
        hint = "Install the plugin into conda's base environment and run it as `conda gpuenv`."
        return Outcome([Finding(Code.USAGE, f"`{arguments[0]}` needs {error.name}.", hint)])
    except BrokenPipeError:
        raise
    except OSError as error:
        return Outcome(
            [Finding(Code.INVALID_FILE, f"{error}.", "Check the path, its permissions and the disk.")]
        )


def main(arguments: Sequence[str], program: str = "conda gpuenv") -> int:
    """Run one command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack some characters of a user's text
        sys.stdout.reconfigure(errors="backslashreplace")
    # Bad usage is answered in JSON too, though argparse then gives no flags.
    asks_for_json = any(word.startswith("--j") and "--json".startswith(word) for word in arguments)
    output = argparse.Namespace(json=asks_for_json, quiet=False)
    try:
        try:
            outcome = _outcome(arguments or ["--help"], program, output)
            report(outcome, as_json=output.json, quiet=output.quiet)
        finally:
            sys.stdout.flush()  # also after --help, which exits
    except OSError as error:
        _abandon_output(error)
        return 1
    return outcome.exit_status


def _abandon_output(error: OSError) -> None:
    """Stop writing output. A closed pipe, as after `| head`, needs no message; a full disk does."""
    if not isinstance(error, BrokenPipeError):
        with suppress(OSError):
            print(f"The output could not be written: {error}.", file=sys.stderr, flush=True)
    # Python flushes both streams as it exits, and would fail again.
    with open(os.devnull, "wb") as nowhere:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(nowhere.fileno(), stream.fileno())
