"""Install exactly the planned wheels, in the same order every time."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from conda_gpuenv.credentials import redact
from conda_gpuenv.install.changes import paths_of
from conda_gpuenv.install.installers import Installer
from conda_gpuenv.install.undo.journal import Journal
from conda_gpuenv.install.wheel_cache import FileSizes, is_intact, wheel_contents, wheel_data
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.prefix.environment import Environment, InstalledPackage
from conda_gpuenv.sources.unpacking import git_parts
from conda_gpuenv.storage import write_atomically


def wheel_paths(wheel: Path, environment: Environment) -> set[str]:
    """Where the wheel's contents and its metadata will lie."""
    info = "-".join(wheel.name.split("-")[:2]) + ".dist-info"
    names = [*wheel_contents(wheel), *(f"{info}/{name}" for name in ("METADATA", "WHEEL", "RECORD"))]
    paths = [f"{environment.site_packages}/{name}" for name in names]
    return {*map(os.path.normpath, [*paths, *(f"{environment.prefix}/{name}" for name in wheel_data(wheel))])}


def in_rounds(contents: Mapping[str, FileSizes]) -> list[list[str]]:
    """Group wheels into rounds of installs. Of two that write the same file, the last by name wins."""
    rounds: list[list[str]] = []
    written_in: dict[str, int] = {}
    for name in sorted(contents):
        paths = [path for path, size in contents[name].items() if size]  # empty __init__.py files abound
        number = max((written_in[path] + 1 for path in paths if path in written_in), default=0)
        written_in |= dict.fromkeys(paths, number)
        if number == len(rounds):
            rounds.append([])
        rounds[number].append(name)
    return rounds


def install_wheels(installer: Installer, wheels: Mapping[str, Path], journal: Journal) -> None:
    """Install wheel files, by name, in place of any installed version."""
    contents = {name: wheel_contents(wheel) for name, wheel in wheels.items()}
    before = Environment(installer.prefix)
    journal.claim(paths_of(*(before.distributions[name] for name in wheels if name in before.distributions)))
    journal.claim(path for wheel in wheels.values() for path in wheel_paths(wheel, before))
    installer.uninstall(wheels)
    for names in in_rounds(contents):
        try:
            installer.install([wheels[name] for name in names])
            site_packages = Environment(installer.prefix).site_packages
            damaged = [name for name in names if not is_intact(site_packages, contents[name])]
        except Refusal:
            damaged = names
        # uv links from its cache, where an edit in any environment lands too.
        if damaged:
            installer.uninstall(damaged)
            for name in damaged:
                os.utime(wheels[name])  # the next install puts it into that cache anew
            installer.install([wheels[name] for name in damaged], cached=False)
        claim_installed(journal, names)


def claim_installed(journal: Journal, names: Iterable[str]) -> None:
    """Add installed packages' files to the journal: scripts and built files are not known earlier."""
    installed = Environment(journal.prefix).wheels
    journal.claim(paths_of(*(installed[name] for name in names if name in installed)), made=True)


def sharing_files_with(paths: set[str], wheels: Iterable[InstalledPackage]) -> list[str]:
    """The wheels that share a file with `paths`, or with such a wheel."""
    touched, left, found = set(paths), {wheel.name: paths_of(wheel) for wheel in wheels}, []
    while sharing := [name for name in left if not touched.isdisjoint(left[name])]:
        touched.update(*map(left.pop, sharing))
        found += sharing
    return found


def _direct_url(planned: PipPackage) -> dict[str, object]:
    if planned.is_folder:
        return {"url": Path(planned.url).as_uri(), "dir_info": {"editable": planned.kind == "editable"}}
    if planned.kind != "git":
        return {"url": planned.url, "archive_info": {"hashes": {"sha256": planned.sha256}}}
    repository, commit, inside = git_parts(planned.url)
    noted = {"vcs": "git", "commit_id": commit}
    if planned.ref not in ("", "HEAD"):
        noted["requested_revision"] = planned.ref
    return {"url": redact(repository), "vcs_info": noted, **({"subdirectory": inside} if inside else {})}


def correct_direct_url(installed: InstalledPackage, planned: PipPackage) -> None:
    """Correct direct_url.json. It names the file in our cache, which `pip freeze` would print."""
    noted = installed.metadata / "direct_url.json"
    if planned.origin == "url":
        write_atomically(noted, json.dumps(_direct_url(planned)))
    else:
        noted.unlink(missing_ok=True)
    entry = f"{installed.metadata.name}/{noted.name},".encode()
    listing = installed.metadata / "RECORD"
    rows = [row for row in listing.read_bytes().splitlines() if not row.startswith(entry)]
    write_atomically(listing, b"\n".join([*rows, *([entry + b","] if noted.exists() else []), b""]))
