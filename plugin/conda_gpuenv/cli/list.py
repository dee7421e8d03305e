"""`conda gpuenv list`"""

import argparse

from conda_gpuenv import api
from conda_gpuenv.api.verbs.list_environments import ListedEnvironment
from conda_gpuenv.cli import options
from conda_gpuenv.cli.output import Outcome, print_table
from conda_gpuenv.models.findings import errors, printable


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_output(parser)
    options.add_machine(parser)


def run(args: argparse.Namespace) -> Outcome:
    result = api.list_environments(options.read_machine(args))
    closing = "" if result.environments else "No environment was made with `conda gpuenv create` yet."
    if result.environments and not args.json:
        rows = [list(map(printable, _row(each))) for each in result.environments]
        print_table(["environment", "frameworks", "CUDA", "cards", "fits", "spec"], rows)
    if any(each.fits is False for each in result.environments):
        closing = "`conda gpuenv update -n NAME --gpu CARD --driver VERSION` plans one again for a machine."
    return Outcome(result.findings, {"machine": result.machine, "environments": result.environments}, closing)


def _row(listed: ListedEnvironment) -> list[str]:
    record, target = listed.record, listed.record.target
    frameworks = ", ".join(f"{name} {build['version']}" for name, build in record.frameworks.items())
    cards = ", ".join(map(str, target.capabilities)) if target else ""
    fits = "yes" if listed.fits else "unknown"
    if listed.fits is False:
        fits = f"no: {errors(listed.findings)[0].code.value}"
    cells = [listed.name or str(listed.prefix), frameworks, record.cuda, cards, fits, _spec(listed)]
    return [cell or "-" for cell in cells]


def _spec(listed: ListedEnvironment) -> str:
    origin = listed.origin
    if origin is None:
        return "unknown"
    if origin.file:
        return str(origin.file) if listed.spec == origin.file else f"own copy of {origin.file}"
    if origin.lock:
        return str(origin.lock)
    return f"own copy of the recipe {origin.recipe}" if origin.recipe else "own copy"
