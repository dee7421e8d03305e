"""Read the output of `conda list --export` and `conda list --explicit`."""

from __future__ import annotations

import re
from pathlib import Path

from conda_gpuenv.spec.problems import BadValue
from conda_gpuenv.spec.readers.file_contents import FileContents
from conda_gpuenv.spec.requirements import is_url, parse_conda
from conda_gpuenv.spec.schema import validate

_MARK = re.compile(r"^(?:@EXPLICIT|[\w.-]+=[\w.!+]+=\w+)\s*$|^# \$ conda create", re.M)


def is_conda_list(text: str) -> bool:
    return bool(_MARK.search(text))


def channel_name(url: str) -> str:
    """Return the name of the channel at `url`, or the URL itself for one that is not well known."""
    url = re.sub(r"/(?:noarch|(?:linux|win|osx)-\w+)/?$", "", url)
    if re.search(r"(?:^|/)pkgs/(?:main|r|free|msys2)$", url):
        return "defaults"
    return "conda-forge" if url.endswith("/conda-forge") else url


def read_conda_list(text: str, path: Path) -> FileContents:
    conda, pip, channels, errors = [], [], [], []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line[0] in "#@":
            continue
        try:
            package = parse_conda(line)
        except BadValue as error:
            errors.append(error.at(f"{path}, line {number}"))
            continue
        if package.build == "pypi_0":
            pip.append(f"{package.name}=={package.version.lstrip('=')}")
        elif is_url(line):
            conda.append(f"{package.name}={package.version.lstrip('=')}={package.build}")
            channels.append(channel_name(package.channel))
        else:
            conda.append(line)
    tables = {"dependencies": {"conda": conda, "pip": pip}, "sources": {"channels": channels}}
    return FileContents("conda-list", validate(tables, path), tuple(errors))
