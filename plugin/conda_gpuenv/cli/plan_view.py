"""Plans on the terminal."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from conda_gpuenv.catalog.classify import classify
from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.packages import package_named
from conda_gpuenv.cli.output import console, print_findings, print_table
from conda_gpuenv.cli.terminal import Terminal
from conda_gpuenv.install.changes import ANEW, Changes
from conda_gpuenv.install.fetch.sizes import bytes_to_download
from conda_gpuenv.models.build import Build
from conda_gpuenv.models.findings import Finding, Severity, redact
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.plan import Plan, Rejection
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.models.versions import series
from conda_gpuenv.prefix.toolchain import architectures
from conda_gpuenv.wording import listed

if TYPE_CHECKING:
    from conda_gpuenv.api._pipeline.installation import InstallResult


def size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def describe(machine: Machine) -> str:
    cards = ", ".join(map(str, machine.gpus)) or "no GPU"
    driver, glibc = machine.driver and f"driver {machine.driver}", machine.glibc and f"glibc {machine.glibc}"
    return ", ".join(filter(None, (cards, driver, machine.platform, glibc)))


def show_plan(plan: Plan, *, packages: bool = False, download: int | None = None) -> None:
    """`download` is in bytes, where that is not all that the caches lack."""
    terminal = console()
    name = "" if plan.target.name in ("local", "described") else f"{plan.target.name}: "
    terminal.print(f"Plan for {name}{describe(plan.target)}\n", style="bold")
    print_table(["", "", ""], _summary_rows(plan))
    counts = f"{len(plan.conda)} conda and {len(plan.pip)} pip packages"
    download = bytes_to_download(plan.packages) if download is None else download
    terminal.print(f"\n  {counts}, {size(plan.download_bytes)} in all. {_to_download(download)}\n")
    if packages:
        rows = [(p.name, p.version, p.build, p.channel, size(p.size)) for p in plan.conda]
        rows += [(p.name, p.version, p.kind, p.origin, size(p.size)) for p in plan.pip]
        print_table(["package", "version", "build", "from", "size"], rows)
        terminal.print()
    if plan.inferred:
        terminal.print("Inferred from the project\n", style="bold")
        print_table(
            ["what", "from", "why"], [(each.name, each.source, each.reason) for each in plan.inferred]
        )
        terminal.print()
    if plan.adapted:
        terminal.print("Changes to the file's pins\n", style="bold")
        changes = [(a.name, a.asked or "any", a.chosen or "left out", a.reason) for a in plan.adapted]
        print_table(["package", "asked", "chosen", "why"], changes)
        terminal.print()
    elif plan.rejected:
        terminal.print("Builds that were passed over\n", style="bold")
        print_table(["", "", ""], rejection_rows(plan.rejected))
        terminal.print()


def show_overview(results: Sequence[tuple[Machine, Plan | Finding]]) -> None:
    """A row for each target, with its plan or the cause of its refusal."""
    names = list(dict.fromkeys(n for _, plan in results if isinstance(plan, Plan) for n in plan.frameworks))
    rows = []
    for machine, plan in results:
        if isinstance(plan, Plan):
            cells = [_with_source(plan.frameworks[n]) if n in plan.frameworks else "-" for n in names]
            cells += [plan.cuda or "-", plan.cudnn or "-", plan.python, size(plan.download_bytes)]
        else:
            cells = [plan.code.value]
        rows.append([machine.name, machine.platform, *cells])
    print_table(["target", "platform", *names, "CUDA", "cuDNN", "Python", "size"], rows)
    console().print()


def show_remote_recipes(spec: Spec) -> None:
    for recipe in spec.recipes:
        if recipe.remote and recipe.brings:
            lines = [f"The recipe {recipe.name}, from {recipe.location}, sets", *recipe.brings]
            console().print(redact("\n  ".join(lines)) + "\n")


def show_install(terminal: Terminal, proposal: InstallResult) -> None:
    if not terminal.shows_plans:
        return
    if proposal.revised:
        console().print("\nThe downloaded files changed the plan.\n")
    todo = proposal.changes
    coming = proposal.plan if todo is None else replace(proposal.plan, conda=todo.link, pip=todo.install)
    download = 0 if terminal.has_packages else bytes_to_download(coming.packages)
    if todo is not None:
        _show_changes(todo, proposal.plan)
    if todo is None or _moves_the_stack(todo):
        show_plan(proposal.plan, download=download)
    else:
        console().print(f"  {_to_download(download)}\n")
    if isinstance(proposal.source, Spec):
        show_remote_recipes(proposal.source)


def _to_download(count: int) -> str:
    return f"To download: {size(count) if count >= 1e6 else 'under 1 MB' if count else 'nothing'}."


def _show_changes(todo: Changes, plan: Plan) -> None:
    """The news first: a new Python, then what moves. What is only installed again takes one line."""
    terminal, rows = console(), todo.rows()
    old = next((series(package.version) for package in todo.unlink if package.name == "python"), None)
    if old and old != series(plan.python):
        terminal.print(f"\nPython changes from {old} to {series(plan.python)}.", style="bold")
    terminal.print()
    if moving := [row for row in rows if row[2] != ANEW]:
        print_table(["package", "installed", "planned"], moving)
        terminal.print()
    if anew := [name for name, _, planned in rows if planned == ANEW]:
        terminal.print(f"  Installed again at the same version: {listed(anew, most=6)}.\n")
    if not rows:
        terminal.print("  No package changes.\n")


def _moves_the_stack(todo: Changes) -> bool:
    """Whether the plan's summary has news: Python or a GPU package moves, or only the settings do."""
    names = [name for name, _, planned in todo.rows() if planned != ANEW]
    return not todo.rows() or any(name == "python" or classify(name) or package_named(name) for name in names)


def confirm_install(terminal: Terminal, proposal: InstallResult) -> bool:
    show_install(terminal, proposal)
    prefix, source = proposal.prefix, proposal.source
    if terminal.shows_plans and not terminal.yes and sys.stdin.isatty():  # they bear on the answer
        print_findings((f for f in proposal.findings if f.severity is Severity.WARNING), stderr=False)
    if prefix and (prefix / "conda-meta").exists():
        return terminal.confirm(f"{'Replace' if proposal.changes is None else 'Update'} {prefix}")
    # Like `conda create`, a script needs no --yes for a new environment, unless others wrote part of it.
    is_remote = isinstance(source, Spec) and any(recipe.remote and recipe.brings for recipe in source.recipes)
    return terminal.confirm(f"Create {prefix}", harmless=not is_remote)


def _with_source(build: Build) -> str:
    return f"{build.version} ({build.source})"


def _summary_rows(plan: Plan) -> Iterator[tuple[str, str, str]]:
    for name, build in plan.frameworks.items():
        kernels = f": {build.kernels}" if build.kernels else ""
        detail = f"{build.evidence}{kernels}" if build.cuda else "CPU build"
        yield name, build.version, f"{build.source}, {detail}"
    sources = [(p.name, p.version, "conda") for p in plan.conda]
    sources += [(p.name, p.version, "pypi" if p.origin == "index" else p.origin) for p in plan.pip]
    for name, version, source in sources:
        if (known := package_named(name)) and known.name not in frameworks() and not known.advisory:
            yield name, version, source
    conda = {package.name for package in plan.conda}
    has_wheels = any(package.name.startswith("nvidia-cuda-runtime") for package in plan.pip)
    if plan.cuda:
        by_conda = "conda" if conda & {"cudatoolkit", "cuda-version"} else "inside the framework"
        yield "CUDA", plan.cuda, "NVIDIA's wheels" if has_wheels else by_conda
    if plan.cudnn:
        by_package = plan.cudnn_build and (
            "conda" if plan.cudnn_build.source == "conda" else "NVIDIA's wheel"
        )
        yield "cuDNN", plan.cudnn, by_package or "inside the framework"
    if plan.nvcc:
        cards = ", ".join(f"sm_{card.major}{card.minor}" for card in architectures(plan.cuda, plan.target))
        yield "nvcc", plan.nvcc, f"conda, compiles for {cards}"
    yield "Python", plan.python, "conda"


def rejection_rows(rejected: Sequence[Rejection]) -> Iterator[tuple[str, str, str]]:
    """Builds that lost for one reason share a row. --json lists them all."""

    def reason(rejection: Rejection) -> tuple[str, str, str]:
        build, first_line = rejection.build, rejection.finding.message.partition(":\n")[0].rstrip(".") + "."
        return build.package, build.source, re.sub(f"^{re.escape(str(build))}(?! and )", "It", first_line)

    order = list(dict.fromkeys(map(reason, rejected)))
    for (name, source, message), group in groupby(
        sorted(rejected, key=lambda r: order.index(reason(r))), reason
    ):
        versions = list(dict.fromkeys(rejection.build.version for rejection in group))
        span = versions[0] if len(versions) == 1 else f"{versions[-1]} to {versions[0]}"
        yield f"{name} {span}", source, " ".join(message.split())


def unimportable(result: InstallResult) -> str:
    names = dict.fromkeys(failure.package for failure in result.failed_imports)
    return f"{listed(list(names))} cannot be imported"


def install_fields(result: InstallResult) -> dict[str, object]:
    """What the JSON of every command that installs holds."""
    return {"plans": [result.plan], "prefix": result.prefix, "ready": result.ready}


def change_fields(result: InstallResult) -> dict[str, object]:
    return install_fields(result) | {"changes": result.changes or [], "locks": result.locks}
