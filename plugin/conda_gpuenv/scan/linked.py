"""The libraries that a package leaves to the system."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from conda_gpuenv.catalog.screening import LIBRARY_NAME
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.scan.archives import Member
from conda_gpuenv.scan.reader import read_library


def outside_names(members: Iterable[Member]) -> set[str]:
    """The names that the package's libraries link, and that none of them has."""
    needed, own = set[str](), set[str]()
    for member in members:
        if LIBRARY_NAME.search(member.name):
            own.add(member.name.rpartition("/")[2])
            with (
                member.open() as stream,
                suppress(Refusal),
            ):  # linker scripts and test data bear such names too
                binary = read_library(stream, member.label).binary
                needed.update(binary.needed)
                own.add(binary.soname or "")
    return needed - own
