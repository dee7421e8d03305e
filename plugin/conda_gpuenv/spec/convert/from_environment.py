"""Reads an environment into a spec's tables: what was asked for, and not what only came with it."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.classify import classify, package_info
from conda_gpuenv.models.versions import series
from conda_gpuenv.prefix.environment import Environment, InstalledPackage, requirement_name
from conda_gpuenv.prefix.record import Record, read_record
from conda_gpuenv.spec.convert import left_out
from conda_gpuenv.spec.readers.conda_list import channel_name
from conda_gpuenv.spec.schema import validate


def read_installed(prefix: Path) -> dict[str, Any]:
    environment = Environment.existing(prefix)
    record = read_record(prefix) or Record()
    conda = environment.conda_packages
    everything = [*conda.values(), *environment.distributions.values()]
    # What only an extra asks for was installed on purpose, or not at all.
    needed = {_name_in(r) for package in everything for r in package.requires if "extra ==" not in r}
    asked = set(map(_name_in, record.requested)) or _in_history(prefix)

    def is_wanted(package: InstalledPackage) -> bool:
        name = canonicalize_name(package.name)
        info = package_info(name)
        if info.framework or info.companion_of or info.has_cuda_version:
            return True
        if info.is_nvidia:
            return "cudnn" in info.components or name not in needed
        return name != "python" and not left_out.is_runtime(name) and (name in asked or name not in needed)

    channels = Counter(channel_name(p.conda_record.get("channel", "")) for p in conda.values())
    tables = {
        "name": prefix.name,
        "python": environment.python_version and series(environment.python_version),
        "cuda": {"version": record.cuda, "components": list(record.components)} if record.cuda else None,
        "dependencies": {
            "conda": [_conda_entry(package) for package in conda.values() if is_wanted(package)],
            "pip": [_pip_entry(package) for package in environment.wheels.values() if is_wanted(package)],
        },
        # The rarest first: such a channel was added for the sake of its few packages.
        "sources": {"channels": [name for name, _ in reversed(channels.most_common()) if name]},
        "variables": {**environment.config_vars, **record.variables},
    }
    return validate(tables, prefix, allow_reserved=True)


def _name_in(requirement: str) -> str:
    return requirement_name(requirement.rpartition("::")[2])


def _in_history(prefix: Path) -> set[str]:
    history = prefix / "conda-meta" / "history"
    text = history.read_text(encoding="utf-8", errors="replace") if history.is_file() else ""
    lists = re.findall(r"^# (?:update|install|create) specs: (.*)", text, re.M)
    return {_name_in(spec) for line in lists for _, spec in re.findall(r"""(['"])(.*?)\1""", line)}


def _conda_entry(package: InstalledPackage) -> str:
    info = classify(package.name)
    # A framework's build string tells its CUDA.
    build = f"={package.build}" if info and info.framework else ""
    return f"{package.name}={package.version}{build}"


def _pip_entry(package: InstalledPackage) -> str:
    origin = package.direct_url
    url, vcs = origin.get("url", ""), origin.get("vcs_info")
    subdirectory = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    if vcs:
        return f"{package.name} @ {vcs['vcs']}+{url}@{vcs['commit_id']}{subdirectory}"
    if "dir_info" in origin:
        return ("-e " if origin["dir_info"].get("editable") else "") + url2pathname(urlsplit(url).path)
    return f"{package.name}=={package.version}"
