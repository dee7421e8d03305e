"""Add packages to a spec, its locks and an environment, or to none of them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from conda_gpuenv.api._pipeline.edits.applying import Confirm, EditResult, carry_out
from conda_gpuenv.api._pipeline.edits.entry_changes import Edit, adding, parse_packages
from conda_gpuenv.api._pipeline.edits.own_spec import one_part, open_spec
from conda_gpuenv.api._pipeline.origins import use_own_target
from conda_gpuenv.api.values import DEFAULT_OPTIONS, InstallOptions
from conda_gpuenv.install.progress import SILENT, Progress
from conda_gpuenv.models.findings import Code, Finding, Refusal, note
from conda_gpuenv.prefix.preferences import preferences_in
from conda_gpuenv.resolve.placement import Placement
from conda_gpuenv.settings import Settings


def add(
    packages: Sequence[str],
    prefix: str | Path | None = None,
    *,
    name: str | None = None,
    pip: bool = False,
    extra: str | None = None,
    group: str | None = None,
    settings: Settings | None = None,
    options: InstallOptions = DEFAULT_OPTIONS,
    confirm: Confirm = None,
    progress: Progress = SILENT,
) -> EditResult:
    """Add packages to an environment, by default the active one, or change their versions."""
    wanted = parse_packages(packages, pip=pip)
    own = open_spec(prefix, name, settings, progress, "add", packages, one_part(extra, group))
    planner = own.planner
    use_own_target(planner, own.prefix)
    machine = planner.default_machine or planner.here.machine
    placement = Placement(planner.spec, planner.network, machine, preferences_in(own.prefix))
    with progress.step("Looking for the packages"):
        edits = [edit for entry in wanted for edit in adding(entry, own, placement, pip=pip)]
    del placement  # it holds the channels' listings, which the plan loads again
    try:
        return carry_out(own, "add", edits, options, confirm)
    except Refusal as refusal:
        chosen = [edit for edit in edits if edit.reason and refusal.findings[0].code is not Code.CANCELLED]
        raise Refusal(*refusal.findings, *map(_placement_note, chosen)) from refusal


def _placement_note(edit: Edit) -> Finding:
    hint = "CHANNEL::NAME takes it from conda."
    if edit.place == "conda":
        hint = "`add --pip` takes it from PyPI."
    return note(f"{edit.name} was sought in {edit.place}, because {edit.reason}.", hint)
