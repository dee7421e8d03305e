"""Find what pip has changed since the environment was wired: pip calls no conda plugin."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from conda_gpuenv.doctor.faults import Accept, Fault, Wire, fix_hint
from conda_gpuenv.doctor.inventory import Inventory
from conda_gpuenv.models.findings import Code, note, warning
from conda_gpuenv.models.versions import numbers
from conda_gpuenv.prefix.wiring import LOADER, is_wired, outdated
from conda_gpuenv.wording import listed


def drift(inventory: Inventory) -> list[Fault]:
    return [*_frameworks(inventory), *_wiring(inventory)]


def _frameworks(inventory: Inventory) -> Iterator[Fault]:
    """Report frameworks that differ from the record. conda obeys our pins, so only wheels can."""
    present = {installed.framework.name: installed for installed in inventory.frameworks}
    for name, planned in inventory.record.frameworks.items() if inventory.record else ():
        installed, version = present.get(name), planned.get("version", "")
        source = installed.build.source if installed else planned.get("source")
        if source != "conda" and not (installed and numbers(installed.build.version) == numbers(version)):
            change = f"now has {installed.build.version}" if installed else "no longer has it"
            message = (
                f"The environment was made with {name} {version} and {change}, as after a change by pip."
            )
            hint = f"{fix_hint(inventory.prefix, 'accept that')} `conda gpuenv update` goes back to a spec."
            yield Fault(warning(Code.PYTHON_DEPENDENCY, message, hint), (Accept(), Wire()))


def _wiring(inventory: Inventory) -> Iterator[Fault]:
    if inventory.record is None and not is_wired(inventory.prefix):
        return
    files = outdated(inventory.environment, pip_guard=False)  # the frameworks run without it
    hint = fix_hint(inventory.prefix, "write it again")
    if stale := [file.name for file in files if not _is_older_loader(file)]:
        message = (
            f"The wiring no longer matches the environment, as after a change by pip: {listed(stale, 4)} "
            f"{'is' if len(stale) == 1 else 'are'} out of date."
        )
        yield Fault(warning(Code.LIBRARY_MISMATCH, message, hint), (Wire(),))
    elif files:
        yield Fault(note("Another release of conda-gpuenv wrote this environment's loader.", hint), (Wire(),))


def _is_older_loader(file: Path) -> bool:
    """Whether `file` is part of another release's loader, which still works: it searches at each import."""
    start = file if file.name == f"{LOADER}.pth" else file.parent.with_name(f"{LOADER}.pth")
    return LOADER in (file.stem, file.parent.name) and start.is_file()
