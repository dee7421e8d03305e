"""What a plan says of its source packages, before the user agrees to it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from conda_gpuenv.models.findings import Code, Finding, Severity, note
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.sources import UnknownRequirements
from conda_gpuenv.sources.declared import read_folder, runs_code_for_metadata
from conda_gpuenv.sources.metadata import Planned, known_metadata
from conda_gpuenv.sources.unpacking import identity


def build_notes(plan: Plan) -> Iterator[Finding]:
    sources = [package for package in plan.pip if package.kind != "wheel"]
    asked = {p: known for p in sources if (known := known_metadata(identity(p), Planned.by(plan)))}
    if names := [p.name for p in sources if p.is_folder and _is_run(Path(p.url), for_metadata=p in asked)]:
        yield note(f"Planning runs the setup.py or build backend of {', '.join(names)}, in a copy.")
    for package, metadata in asked.items():
        if metadata.failure:
            message = (
                f"{package.name} cannot state its requirements until it is built, so the plan may lack some."
            )
            hint = "`create` and `update` find them. Lock after that."
            yield UnknownRequirements(Code.PYTHON_DEPENDENCY, message, hint, Severity.WARNING)
    if plan.nvcc and sources:
        message = (
            f"Built from source: {', '.join(package.name for package in sources)}. "
            f"Compiling CUDA code with nvcc {plan.nvcc} takes long, from minutes to hours."
        )
        yield note(message, "The result is cached for this framework, CUDA and card.")
    if any(package.name == "cudatoolkit-dev" for package in plan.conda):
        message = "cudatoolkit-dev downloads nvcc from NVIDIA while it installs, outside any lock or mirror."
        yield note(message, "From CUDA 12, conda's packages hold nvcc themselves.")


def _is_run(folder: Path, *, for_metadata: bool) -> bool:
    if for_metadata and runs_code_for_metadata(folder):
        return True
    return (folder / "setup.py").is_file() and read_folder(folder).compiles_cuda
