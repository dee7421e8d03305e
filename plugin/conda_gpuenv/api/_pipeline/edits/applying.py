"""What `add` and `remove` share: the spec, its locks and the environment change together, or none does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from conda_gpuenv.api._pipeline.edits.entry_changes import Edit, require_gone
from conda_gpuenv.api._pipeline.edits.own_spec import OwnSpec
from conda_gpuenv.api._pipeline.installation import InstallResult
from conda_gpuenv.api._pipeline.revision import Revision
from conda_gpuenv.api.values import InstallOptions


@dataclass(frozen=True, kw_only=True)
class EditResult(InstallResult):
    """What was done. Given to `confirm`, or after a dry run, what would be."""

    file: Path  # the spec
    edits: tuple[Edit, ...]


Confirm = Callable[[EditResult], bool] | None


def carry_out(
    own: OwnSpec, verb: str, edits: Sequence[Edit], options: InstallOptions, confirm: Confirm
) -> EditResult:
    """Plan the edited spec and its locks, ask, and change them together with the environment."""
    has_python = any(edit.name == "python" for edit in edits)
    planner, origin = own.edited_planner(with_part=verb == "add", has_python=has_python), own.origin
    if not own.part:
        require_gone(edits, planner.spec)
    spec_edit = own.file_edit() if any(edit.action != "keep" for edit in edits) else None
    if spec_edit and own.is_copy:  # which now differs from the file that it stood in for
        origin = replace(origin, file=None, lock=None)
    revision = Revision(own.planner, planner, own.prefix, origin, options, verb=verb, spec_edit=spec_edit)

    def with_edits(result: InstallResult) -> EditResult:
        return EditResult(**vars(result), file=own.path, edits=tuple(edits))

    return with_edits(revision.run(lambda proposal: confirm is None or confirm(with_edits(proposal))))
