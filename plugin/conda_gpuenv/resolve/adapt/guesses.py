"""Under `--adapt` on a folder, neither a toolchain that was inferred nor a failed build refuses."""

from __future__ import annotations

from dataclasses import replace

from conda_gpuenv.models.findings import Code, warning
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.resolve.conflicts import Conflict
from conda_gpuenv.wording import listed


def without_toolchain(spec: Spec, conflict: Conflict) -> Spec | None:
    """If the conflict is the lack of nvcc: the spec without an inferred one, and without its operators."""
    lacks = [finding for finding in conflict.findings if finding.code is Code.TOOLCHAIN_MISMATCH]
    if not (lacks and spec.survey):
        return None
    guesses = [each for each in spec.inferred if each.name == "nvcc"]
    optional = (
        [] if guesses else [build for build in spec.builds if build.optional]
    )  # the first may be enough
    operators = [build for build in optional if any((spec.folder / build.path).rglob("*.cu"))]
    if not (guesses or operators):
        return None
    needing = listed([*(each.source for each in guesses), *(build.name for build in operators)])
    message = f"{lacks[0].message} So the code that {needing} compiles will not run."
    hint = "Put an nvcc for that CUDA on PATH, or add a channel that has one with -c."
    return replace(
        spec,
        cuda=spec.cuda
        and replace(spec.cuda, components=tuple(name for name in spec.cuda.components if name != "nvcc")),
        builds=tuple(build for build in spec.builds if build not in operators),
        inferred=tuple(each for each in spec.inferred if each not in guesses),
    ).noting(warning(Code.TOOLCHAIN_MISMATCH, message, hint))


def with_guesses(plan: Plan, spec: Spec) -> Plan:
    """Every build is optional, so that an environment is left whose imports can tell what it lacks."""
    if not spec.survey:
        return replace(plan, inferred=spec.inferred)
    pip = tuple(
        replace(p, optional=True) if p.kind != "wheel" and spec.options.adapt else p for p in plan.pip
    )
    return replace(plan, pip=pip, inferred=spec.inferred, findings=(*plan.findings, *spec.survey.findings))
