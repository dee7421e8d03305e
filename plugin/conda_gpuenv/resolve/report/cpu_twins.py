"""Findings on the frameworks that a plan lacks, or has only in a CPU build."""

from __future__ import annotations

from collections.abc import Iterator

from conda_gpuenv.catalog.frameworks import Framework, frameworks
from conda_gpuenv.models.findings import Code, Finding, note, warning
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.project.unlisted import needed_frameworks
from conda_gpuenv.spec.requirements import pip_name


def unplanned_frameworks(plan: Plan, spec: Spec) -> Iterator[Finding]:
    wheels, conda = {p.name for p in plan.pip}, {p.name for p in plan.conda}
    listed, needed = set(map(pip_name, spec.pip)), needed_frameworks(spec)
    for name, framework in frameworks().items():
        if name in plan.frameworks:
            continue
        twins = wheels & framework.distributions
        asked = (twins & listed) | (conda & set(framework.conda.packages))
        cure = _how_to_add(framework, spec)
        if not (twins or asked):
            if name in needed:
                yield note(f"{needed[name]}, and {spec.file} does not list {framework.title}.", f"{cure}.")
        elif not plan.target.gpus:
            continue
        elif asked and plan.frameworks:
            message = f"{max(asked)} is kept as the file asks, and runs {framework.title} on the CPU."
            yield note(message, f"{cure} for a GPU build.")
        elif twins:
            message = f"The pip dependencies bring {min(twins)}, which runs {framework.title} on the CPU."
            yield warning(Code.CPU_BUILD, message, f"{cure} for a GPU build.")


def _how_to_add(framework: Framework, spec: Spec) -> str:
    if spec.kind == "spec":
        return f'Add {framework.name} = "*" under [frameworks]'
    return f"Add `--with {framework.wheels[0].name}`"
