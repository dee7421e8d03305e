"""Apply -c, --override-channels, --with, --python and --as-of to what a file and its recipes set."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.classify import classify
from conda_gpuenv.models.findings import Code, Finding, Refusal, note, redact
from conda_gpuenv.models.spec import ReadOptions
from conda_gpuenv.spec.merging import CHANNELS, CONDA, FLAGS, PIP, PYTHON, Setting
from conda_gpuenv.spec.problems import BadValue
from conda_gpuenv.spec.readers.conda_list import channel_name
from conda_gpuenv.spec.requirements import parse_pip, path_from, project_path, with_path
from conda_gpuenv.spec.schema import validate


def with_absolute_paths(options: ReadOptions) -> ReadOptions:
    """A path in a flag starts at the current folder, which a later `update` may not share."""

    def absolute(path: str) -> str:
        return os.path.abspath(os.path.expanduser(path))

    return replace(
        options,
        channels=tuple(absolute(c) if c.startswith((".", "~")) else c for c in options.channels),
        with_packages=tuple(
            with_path(line, absolute(path)) if (path := project_path(line)) else line
            for line in options.with_packages
        ),
    )


def apply_flags(
    settings: Sequence[Setting], options: ReadOptions, folder: Path
) -> tuple[list[Setting], list[Finding]]:
    """Return the settings under the flags, and a note for each entry of the file that they change."""
    options = with_absolute_paths(options)
    notes: list[Finding] = []
    channels = validate({"sources": {"channels": list(options.channels)}}, "--channel")["sources"]["channels"]
    if options.override_channels:
        if not channels:
            raise Refusal.of(Code.USAGE, "--override-channels needs a channel.", "Add -c conda-forge.")
        settings, notes = _within(settings, channels)
    first = [Setting(CHANNELS, channel, FLAGS) for channel in dict.fromkeys(channels)]
    if options.as_of:
        first.append(Setting(("as-of",), options.as_of.isoformat(), FLAGS))
    if options.python:
        first.append(Setting(PYTHON, validate({"python": options.python}, "--python")["python"], FLAGS))
        settings = [setting for setting in settings if setting.identity not in (PYTHON, (*CONDA, "python"))]
    for line in options.with_packages:
        try:
            wanted = parse_pip(line)
        except BadValue as error:
            raise Refusal(error.at("--with")) from None
        if wanted:
            settings = list(_switched(settings, wanted, notes))
        elif path := project_path(line):
            line = with_path(line, path_from(folder, Path(path)))
        first.append(Setting(PIP, line, FLAGS))
    rest = [setting for setting in settings if not (setting.key == CHANNELS and setting.value in channels)]
    return [*first, *rest], notes


def _within(settings: Sequence[Setting], channels: Sequence[str]) -> tuple[list[Setting], list[Finding]]:
    """Drop the file's channels, and each `channel::` that names one which is gone."""
    allowed = {channel_name(channel.rstrip("/")) for channel in channels}
    kept, freed = [], []
    for setting in settings:
        if setting.key == CONDA:
            channel, _, package = setting.value.rpartition("::")
            if channel and channel_name(channel.rstrip("/")) not in allowed:
                freed.append(redact(setting.value))
                setting = replace(setting, value=package)
        if setting.key != CHANNELS:
            kept.append(setting)
    message = f"Under --override-channels, these come from the given channels: {', '.join(freed)}."
    return kept, [note(message, "Add a channel with -c to keep it.")] if freed else []


def _switched(settings: Sequence[Setting], wanted: Requirement, notes: list[Finding]) -> Iterator[Setting]:
    """Rename the file's GPU build to the CPU one that --with names, or the reverse. Its version stays."""
    name = canonicalize_name(wanted.name)
    info = classify(name)
    for setting in settings:
        listed = parse_pip(setting.value) if setting.key == PIP else None
        other = classify(listed.name) if listed and not listed.url else None
        if listed and info and other and info.framework and info.framework is other.framework:
            names = {name, canonicalize_name(listed.name)}
            is_part = any(names & set(family.alongside) for family in info.framework.wheels)
            if len(names) == 2 and not is_part:
                line = re.sub(r"^[\w.-]+\s*(\[.*?\])?", name, setting.value)
                notes.append(note(f"Under --with, {line} takes the place of {setting.value}."))
                setting = replace(setting, value=line)
        yield setting
