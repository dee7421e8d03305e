"""Find libraries that were compiled in another environment, and still search that one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from conda_gpuenv.doctor.faults import Fault, Repoint, fix_hint
from conda_gpuenv.doctor.inventory import Inventory, binaries
from conda_gpuenv.models.findings import Code, Finding, Refusal, Severity
from conda_gpuenv.scan.reader import read_binary


def foreign_search_paths(inventory: Inventory, *, final: bool) -> Iterator[Fault]:
    """In the `final` check of an install it is an earlier one's fault, and no reason to undo this one."""
    for package in inventory.environment.wheels.values():
        remedies = []
        with suppress(OSError):  # an index takes no wheel with this tag, so only local builds are read
            if b"-linux_" not in (package.metadata / "WHEEL").read_bytes():
                continue
        for library in binaries(package):
            with suppress(OSError, Refusal):
                binary = read_binary(library)
                folders = [Path(each) for each in (*binary.rpath, *binary.runpath) if each.startswith("/")]
                if others := {
                    other for folder in folders if (other := _other_environment(folder, inventory))
                }:
                    remedies.append(Repoint(package, library, tuple(sorted(others))))
        if remedies:
            message = (
                f"{package} was built in {remedies[0].others[0]}, and loads that environment's libraries."
            )
            hint = fix_hint(inventory.prefix, "lead it to this one's")
            yield Fault(
                Finding(Code.PATH_LEAK, message, hint, Severity.WARNING if final else Severity.ERROR),
                tuple(remedies),
            )


def _other_environment(folder: Path, inventory: Inventory) -> Path | None:
    owner = next((each for each in folder.parents if (each / "conda-meta").is_dir()), None)
    # A virtualenv's Python may itself come from a conda environment.
    is_other = owner and inventory.environment.is_conda and not owner.samefile(inventory.prefix)
    return owner if is_other else None
