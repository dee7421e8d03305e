"""What a reader makes of one file, whatever its kind."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from conda_gpuenv.models.findings import Finding
from conda_gpuenv.models.spec import FileKind, Inference, Survey


@dataclass(frozen=True)
class FileContents:
    kind: FileKind
    tables: dict[str, Any]  # a spec's, validated
    findings: tuple[Finding, ...] = ()  # an error stands for an entry that `tables` leaves out
    is_ours: bool = False  # it is a spec, or has a section for us
    adds_channels: bool = False  # conda puts the configured channels after the file's
    hashes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # as in Spec
    project: str | None = None  # as in Spec
    names_folder: bool = False  # a folder was given, and names the environment unless the file does
    inferred: tuple[Inference, ...] = ()  # as in Spec
    survey: Survey | None = None
