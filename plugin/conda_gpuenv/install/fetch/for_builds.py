"""What a download folder holds for the builds of a plan: their tools, and the commits of repositories."""

from __future__ import annotations

import shutil
from pathlib import Path

from conda_gpuenv.indexes.network import Network
from conda_gpuenv.models.findings import Code, Finding, Refusal, warning
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.plan import PipPackage, Plan
from conda_gpuenv.sources.backend import framework_names
from conda_gpuenv.sources.metadata import Planned, guess_metadata
from conda_gpuenv.sources.unpacking import checkout_archive

TOOLS, CHECKOUTS = "pip/build-tools", "git"


def prepare_builds(plan: Plan, network: Network, folder: Path) -> tuple[list[PipPackage], list[Finding]]:
    """Copy the commits into `folder`. Return the files of the builds' tools, and any warnings."""
    from conda_gpuenv.resolve.uv.solver import UvRequest, UvSolver  # slow to import

    sources = [package for package in plan.pip if package.kind != "wheel"]
    at_hand = {*framework_names(), *(package.name for package in sources)}
    solver, files, findings = UvSolver(network, folder), list[PipPackage](), []
    for package in sources:
        try:
            if package.kind == "git":
                (folder / CHECKOUTS).mkdir(parents=True, exist_ok=True)
                shutil.copy(checkout_archive(network, package), folder / CHECKOUTS)
            tools = parse_requirements(guess_metadata(network, package, Planned.by(plan)).tools)
            request = UvRequest(tuple(str(each) for each in tools if each.name not in at_hand), plan.python)
            files += solver.solve(request, plan.target, {}).packages
        except Refusal as refusal:
            message = f"{folder} lacks what the build of {package.name} needs. {refusal.findings[0].message}"
            hint = "Build a wheel of it, offer that through find-links, and lock again."
            findings.append(warning(Code.SOURCE_UNREACHABLE, message, hint))
    return list({file.filename: file for file in files if file.filename}.values()), findings
