"""Find folders that do not belong on the library path or on Python's, and the lines that add them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from conda_gpuenv.catalog.libraries import component_of
from conda_gpuenv.doctor.faults import doctor_command
from conda_gpuenv.doctor.inventory import Inventory
from conda_gpuenv.doctor.loading.loader import names_in
from conda_gpuenv.doctor.loading.shell import Shell
from conda_gpuenv.models.findings import Code, Finding, Severity, warning
from conda_gpuenv.models.versions import series
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.runtime.loader.layout import LINK_FOLDER
from conda_gpuenv.wording import command, listed


def path_leaks(inventory: Inventory, shell: Shell) -> Iterator[Finding]:
    yield from _leaking_scripts(inventory, shell)
    from_profiles = [folder for assignment in shell.profiles for folder in assignment.folders]
    for folder in dict.fromkeys([*shell.folders, *from_profiles]):
        source, cure = shell.source_of(folder), shell.cure_for(folder)
        if harm := _harm(folder, inventory, from_profile=folder in from_profiles):
            yield warning(Code.PATH_LEAK, f"{source} {harm}", cure)
        elif folder in from_profiles and _holds_gpu_libraries(folder):
            message = f"{source} Its GPU libraries reach every environment that is not wired."
            yield Finding(Code.PATH_LEAK, message, cure, Severity.INFO)


def foreign_frameworks(inventory: Inventory, shell: Shell, severity: Severity) -> Iterator[Finding]:
    """Report a copy of a framework in PYTHONPATH or the user's site folder, which Python imports first."""
    if inventory.environment.is_windows != (os.name == "nt"):
        return
    entries = shell.variables.get("PYTHONPATH", "").split(os.pathsep)
    cures = {Path(entry): f"Take {entry} off PYTHONPATH." for entry in entries if os.path.isabs(entry)}
    if site := _user_site(inventory.environment, shell):
        cures.setdefault(site, _without_user_site(inventory))
    for installed in inventory.frameworks:
        module = installed.framework.modules[0]
        folder = next((folder for folder in cures if os.path.isfile(folder / module / "__init__.py")), None)
        if folder and not inventory.holds(folder):
            message = f"`import {module}` gives {folder / module}, and not this environment's {installed}."
            yield Finding(Code.PATH_LEAK, message, cures[folder], severity)


def _user_site(environment: Environment, shell: Shell) -> Path | None:
    sealed = environment.is_virtualenv and not environment.sees_base_packages
    switched_off = shell.variables.get("PYTHONNOUSERSITE", "") not in ("", "0")
    if sealed or switched_off or environment.python_version is None:
        return None
    version, base = series(environment.python_version), shell.variables.get("PYTHONUSERBASE")
    if environment.is_windows:
        base = base or os.path.join(shell.variables.get("APPDATA", ""), "Python")
        return Path(base, f"Python{version.replace('.', '')}", "site-packages")
    return Path(base or os.path.expanduser("~/.local"), "lib", f"python{version}", "site-packages")


def _without_user_site(inventory: Inventory) -> str:
    if inventory.record and inventory.record.target:
        return 'Add PYTHONNOUSERSITE = "1" under [variables] in the spec, and run `conda gpuenv update`.'
    if inventory.environment.is_conda:
        words = ("conda", "env", "config", "vars", "set", "PYTHONNOUSERSITE=1", "-p", inventory.prefix)
        return f"Run {command(*words)}, and activate the environment again."
    return "Set PYTHONNOUSERSITE=1, or remove the copy that `pip install --user` made."


def _leaking_scripts(inventory: Inventory, shell: Shell) -> Iterator[Finding]:
    if inventory.environment.is_windows and not inventory.environment.is_conda:
        return  # a virtualenv restores PATH itself
    for script, assignment in {assignment.file: assignment for assignment in reversed(shell.scripts)}.items():
        if not shell.is_undone(script) and not inventory.environment.owners(script):
            folders = listed([str(folder) for folder in assignment.folders])
            message = (
                f"{assignment} puts {folders} on {shell.variable} and deactivation does not undo it, "
                "so it reaches every environment that the shell activates later."
            )
            fix = doctor_command(inventory.prefix, "--fix")
            yield warning(
                Code.PATH_LEAK, message, f"Delete that line, then run {fix} for wiring that is undone."
            )


def _harm(folder: Path, inventory: Inventory, *, from_profile: bool) -> str | None:
    """Say what harm `folder` does on the library path. Return None if it does none."""
    if not folder.is_absolute() or (inventory.environment.is_windows and not _holds_gpu_libraries(folder)):
        return None
    if not os.path.exists(folder):
        was_inside = {"envs", "site-packages"} & set(folder.parts) or folder.match(LINK_FOLDER)
        gone = was_inside and not inventory.holds(folder)
        return "It belonged to an environment that is gone." if gone else None
    home = next(filter(_is_environment, (folder.resolve(), *folder.resolve().parents)), None)
    if home is None:
        return None
    if not inventory.holds(folder):
        return f"It belongs to another environment, {home}, whose libraries can replace this one's."
    if folder.resolve() == home / "lib" and inventory.environment.is_conda:
        return "System programs such as ssh and git then load conda's OpenSSL and others, and can fail."
    return "It stays there in every other environment." if from_profile else None


def _is_environment(folder: Path) -> bool:
    return os.path.isdir(folder / "conda-meta") or os.path.isfile(folder / "pyvenv.cfg")


def _holds_gpu_libraries(folder: Path) -> bool:
    names = (name for name in names_in(folder) if name.startswith(("libcu", "libn", "cu", "nv")))
    return any(map(component_of, names))
