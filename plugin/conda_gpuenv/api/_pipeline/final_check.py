"""The check that every install ends with."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from conda_gpuenv.api._pipeline.locks.staleness import unmet_requirements
from conda_gpuenv.api.values import InstallOptions
from conda_gpuenv.catalog.classify import package_info
from conda_gpuenv.doctor.checks.distribution_faults import merged_requirements
from conda_gpuenv.doctor.checks.toolchain_faults import finds_outside_nvcc
from conda_gpuenv.doctor.examine import check_installed
from conda_gpuenv.doctor.faults import doctor_command
from conda_gpuenv.doctor.run.entry_points import check_entry_points
from conda_gpuenv.doctor.run.imports import ImportFailure
from conda_gpuenv.doctor.run.modules import may_change_imports
from conda_gpuenv.install import apply
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.lockfile import Lock
from conda_gpuenv.models.findings import Code, Finding, Severity, errors, note
from conda_gpuenv.models.plan import Plan, spec_name
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.sources.folders import declarations_fingerprint


@dataclass
class Scope:
    """What a check may leave out, because it passed before and cannot have changed."""

    added: set[str] = field(default_factory=set)  # the wheels, where a ready environment only gains some
    probed: set[str] = field(default_factory=set)  # what the imports have looked for; a check adds to it

    def to_import(self, prefix: Path) -> set[str] | None:
        """None for everything."""
        wheels = Environment(prefix).wheels
        is_apart = self.added and not any(may_change_imports(wheels[n], self.probed) for n in self.added)
        return self.added if is_apart else None


def final_check(
    plan: Plan, progress: Progress, options: InstallOptions, source: Spec | Lock, scope: Scope
) -> apply.Check:
    """The doctor, with a computation on the GPU if the target's is here."""

    def check(prefix: Path) -> list[Finding]:
        if not options.check:
            return [note("The environment was not checked.", f"Run {doctor_command(prefix, '--run')}.")]
        with progress.step("Checking"):
            names, only = _direct_dependencies(source, plan, prefix), scope.to_import(prefix)
            findings = check_installed(prefix, plan.target, names, only=only, probed=scope.probed)
            if isinstance(source, Lock):
                findings += _outgrown(source, plan, prefix)
            if isinstance(source, Spec) and source.survey and not errors(findings):
                findings += check_entry_points(prefix, source.survey)
                findings += _not_built(plan, prefix) + _not_compilable(source, plan, prefix)
        # The plan has already said which frameworks come only as a dependency's CPU build.
        findings = [f for f in findings if (f.code, f.severity) != (Code.CPU_BUILD, Severity.INFO)]
        if errors(findings):
            findings.append(note("`conda gpuenv create` and `update` keep such a result with --no-check."))
        return findings

    return check


def _outgrown(lock: Lock, plan: Plan, prefix: Path) -> Iterator[Finding]:
    """A folder is installed as it is now, and may have come to require what its lock lacks."""
    environment = Environment(prefix)
    for package in (p for p in plan.pip if p.name in lock.folders and p.name in environment.wheels):
        if declarations_fingerprint(Path(package.url)) == lock.folders[package.name]:
            continue
        if unmet := unmet_requirements(environment.wheels[package.name].requires, plan):
            message = f"{package.url} now requires {', '.join(unmet)}, which the lock lacks."
            yield Finding(Code.LOCK_OUTDATED, message, "Run `conda gpuenv lock`.")


def _not_built(plan: Plan, prefix: Path) -> list[Finding]:
    """What the project declares is missed even if no import shows it. Its own folders' imports do show it."""
    installed, guessed = Environment(prefix).wheels, {each.name for each in plan.inferred}
    names = [p.name for p in plan.pip if p.optional and p.kind in ("sdist", "git") and p.name not in guessed]
    hint = "The warning on its build says why."
    return [
        ImportFailure(
            Code.PYTHON_DEPENDENCY,
            f"{name} is not installed.",
            hint,
            Severity.WARNING,
            package=name,
            error=name,
        )
        for name in names
        if name not in installed
    ]


def _not_compilable(spec: Spec, plan: Plan, prefix: Path) -> list[Finding]:
    """Code that is compiled on first use passes its import without a compiler."""
    needing = [each for each in spec.inferred if each.name == "nvcc"]
    if not (needing and plan.cuda) or plan.nvcc or finds_outside_nvcc(prefix, plan.cuda):
        return []
    return [
        ImportFailure(
            Code.TOOLCHAIN_MISMATCH,
            f"{each.source}: what this compiles cannot be loaded without an nvcc for CUDA {plan.cuda}.",
            "Put one on PATH, and run `conda gpuenv update`.",
            Severity.WARNING,
            package=f"what {each.source} compiles",
            error="no nvcc",
            place=each.source,
        )
        for each in needing
    ]


def _direct_dependencies(source: Spec | Lock, plan: Plan, prefix: Path) -> list[str]:
    """The names of the packages that the spec lists. For a lock, the wheels that nothing else requires."""
    if isinstance(source, Lock):
        environment = Environment(prefix)
        texts = [text for wheel in environment.wheels.values() for text in wheel.requires]
        roots = {package.name for package in plan.pip} - merged_requirements(texts, environment).keys()
        names = [*map(spec_name, plan.requested), *sorted(roots)]
        return [name for name in names if not package_info(name).framework]
    named = [re.split(r"[^\w.-]", text.strip())[0] for text in source.pip]
    by_url = [package.name for package in plan.pip if package.origin == "url"]
    return [*map(spec_name, source.conda), *named, *by_url]
