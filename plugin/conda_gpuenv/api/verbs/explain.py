"""Read an error log. It needs no conda."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from conda_gpuenv.api.values import Result
from conda_gpuenv.doctor.logs.causes import Diagnosis, diagnose
from conda_gpuenv.doctor.logs.confirmation import confirm


@dataclass(frozen=True)
class ExplainResult(Result):
    log: Diagnosis


def explain(log: str | Path | BinaryIO, prefix: str | Path | None = None) -> ExplainResult:
    """Find the causes in a log, given as a path or a stream. With `prefix`, check them against it."""

    if isinstance(log, str | Path):
        with Path(log).expanduser().open("rb") as stream:
            return explain(stream, prefix)
    diagnosis = diagnose(log)
    return ExplainResult(tuple(confirm(diagnosis, Path(prefix)) if prefix else diagnosis.findings), diagnosis)
