"""Warnings and notes on a finished plan: packages that will not use the GPU, and long builds."""

from __future__ import annotations

from collections.abc import Iterator

from conda_gpuenv.catalog.classify import cuda_of_conda_package
from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.packages import package_named
from conda_gpuenv.models.findings import Code, Finding, warning
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.sources.notes import build_notes


def plan_warnings(plan: Plan) -> list[Finding]:
    return [*(_cpu_builds(plan) if plan.target.gpus else ()), *build_notes(plan)]


def _cpu_builds(plan: Plan) -> Iterator[Finding]:
    """One warning for each catalog package of which no conda package in the plan is built with CUDA."""
    on_gpu = {
        package_named(p.name)
        for p in plan.conda
        if cuda_of_conda_package(p.name, p.version, p.build, p.depends)
    }
    asked_for_cpu = {
        package_named(p.name.removesuffix("-cpu")) for p in plan.conda if p.name.endswith("-cpu")
    }
    for known, package in {package_named(package.name): package for package in plan.conda}.items():
        if known and known.core and known.name not in frameworks() and known not in on_gpu | asked_for_cpu:
            message = f"conda's {package.name} {package.version} ({package.build}) is a CPU build."
            yield warning(Code.CPU_BUILD, message, "Add a channel with a GPU build, or take it from pip.")
