"""`conda gpuenv init`: start a spec, from nothing, a recipe, an environment or a file that lists packages."""

from __future__ import annotations

import argparse
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conda_gpuenv import api
from conda_gpuenv.cli import options
from conda_gpuenv.cli.output import Outcome
from conda_gpuenv.cli.recipe import finder_for
from conda_gpuenv.cli.terminal import Terminal
from conda_gpuenv.models.findings import Code, Finding, Refusal, Severity, note, redact
from conda_gpuenv.models.spec import ReadOptions
from conda_gpuenv.project.loading import read_project
from conda_gpuenv.project.repository import check_out_submodules
from conda_gpuenv.runtime.variables import left_out, settable
from conda_gpuenv.spec.convert.adapted import with_pins_of
from conda_gpuenv.spec.convert.conversion import convert, too_old
from conda_gpuenv.spec.convert.from_environment import read_installed
from conda_gpuenv.spec.convert.from_file import read_listing
from conda_gpuenv.spec.folders import environment_name
from conda_gpuenv.spec.recipes.locations import OnDisk
from conda_gpuenv.spec.requirements import path_from
from conda_gpuenv.spec.schema import validate
from conda_gpuenv.spec.starter import starter_text
from conda_gpuenv.storage import write_users_file
from conda_gpuenv.wording import command

if TYPE_CHECKING:
    from conda_gpuenv.api.verbs.adapt import AdaptResult


def configure(parser: argparse.ArgumentParser) -> None:
    start = parser.add_mutually_exclusive_group()
    start.add_argument(
        "--from",
        dest="listing",
        type=Path,
        metavar="FILE",
        help="Convert any file or folder that -f takes.",
    )
    start.add_argument("--recipe", metavar="NAME", help="Extend a recipe, given by name, path or URL.")
    start.add_argument("-n", "--name", help="Describe the environment of this name.")
    start.add_argument("-p", "--prefix", type=Path, help="Describe the environment at this path.")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("spec.toml"), metavar="FILE", help="Default: spec.toml."
    )
    parser.add_argument("--force", action="store_true", help="Replace the file if it exists.")
    parser.add_argument("-d", "--dry-run", action="store_true", help="Print the spec and write nothing.")
    options.add_reading(parser)
    options.add_machine(parser)
    parser.add_argument("--cpu", action="store_true", help="With --adapt: for a machine without a GPU.")
    options.add_offline(parser)
    options.add_output(parser)


def run(args: argparse.Namespace) -> Outcome:
    output = args.output.expanduser()
    prints = args.dry_run or str(output) == "-"
    if not prints:
        _require_free(output, args)
    folder = Path(os.path.abspath(output)).parent
    tables, remarks = _tables(args, folder)
    if args.python:
        tables = {**tables, **validate({"python": args.python}, "--python")}
    text = starter_text({**tables, "name": environment_name(tables.get("name", ""), folder)}, remarks)
    findings = [*too_old(tables), *remarks]
    if prints:
        if not args.json:
            print(text, end="")
        return Outcome(findings, {"path": None, "spec": text})
    write_users_file(output, text)
    closing = f"Wrote {output}. See what it gives with {command('conda', 'gpuenv', 'plan', '-f', output)}."
    return Outcome(findings, {"path": os.path.abspath(output), "spec": text}, closing)


def _require_free(output: Path, args: argparse.Namespace) -> None:
    if output.is_dir() or output.suffix.lower() in (".yml", ".yaml", ".txt"):
        raise Refusal.of(Code.USAGE, f"{output} cannot hold a TOML spec.", "Give -o a name ending in .toml.")
    if os.path.lexists(output) and not args.force:
        hint = "Name another file with -o, or replace it with --force."
        raise Refusal.of(Code.INVALID_FILE, f"{output} already exists.", hint)


def _tables(args: argparse.Namespace, folder: Path) -> tuple[dict[str, Any], list[Finding]]:
    reading = options.read_options(args)
    is_project = args.listing and not (args.listing.expanduser() / "conda-meta").is_dir()
    if replace(reading, python=None) != ReadOptions() and not is_project:
        raise Refusal.of(Code.USAGE, "These flags apply to a project's file.", "Name it with --from.")
    if args.recipe:
        return {"extends": _reference(args, folder)}, []
    if is_project:
        findings = (
            list(check_out_submodules(args.listing.expanduser()))
            if reading.adapt and not args.dry_run
            else []
        )
        listed, remarks = read_listing(
            *read_project(args.listing, reading, allow_reserved=True), folder, reading
        )
        findings += remarks
        if reading.adapt:
            adapted = _adapt(args, reading)
            listed = with_pins_of(listed, adapted.spec)
            findings += [
                note(f"{each.name}, from {each.source}: {each.reason}") for each in adapted.plan.inferred
            ]
            findings += [note(f"{change}. {change.reason}") for change in adapted.plan.adapted]
    elif prefix := args.listing or options.read_prefix(args):
        listed, findings = read_installed(prefix.absolute()), []
    else:
        return {"frameworks": {"torch": {"version": "*"}}}, []
    if variables := listed.get("variables"):
        findings += left_out(variables, Code.NOTE, Severity.INFO)
        listed["variables"] = settable(variables)
    tables, dropped = convert(listed)
    return tables, [*findings, *dropped]


def _adapt(args: argparse.Namespace, reading: ReadOptions) -> AdaptResult:
    settings = options.read_settings(args)
    request = api.Request(
        args.listing.expanduser(), machine=options.read_machine(args), cpu=args.cpu, settings=settings
    )
    return api.adapt(request.with_options(reading), progress=Terminal(settings, json=args.json))


def _reference(args: argparse.Namespace, folder: Path) -> str:
    """How a spec in `folder` names the recipe, which must be there and valid."""
    finder = finder_for(options.read_settings(args))
    recipe = finder.find(args.recipe, "--recipe")
    finder.ancestors(recipe, recipe.tables())
    if isinstance(recipe.location, OnDisk) and not recipe.has_siblings:
        return path_from(folder, recipe.location.path)
    return redact(args.recipe)
