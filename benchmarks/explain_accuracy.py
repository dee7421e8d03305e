"""Score `explain` on public reports that its patterns were not written from.

./dev run python benchmarks/explain_accuracy.py
"""

from __future__ import annotations

import io
from collections import Counter
from pathlib import Path

from conda_gpuenv.doctor.logs.causes import diagnose
from conda_gpuenv.models.findings import Code, errors
from conda_gpuenv.storage import tomllib


def outcome(log: str, codes: list[str]) -> str:
    findings = diagnose(io.BytesIO(log.encode())).findings
    if not codes:
        return "without a fault: false error" if errors(findings) else "without a fault: no error"
    if findings[0].code is Code.NOTE:
        return "with a fault: not recognised"
    return "with a fault: right code" if findings[0].code.value in codes else "with a fault: another code"


if __name__ == "__main__":
    reports = tomllib.loads(Path(__file__).with_name("explain_reports.toml").read_text(encoding="utf-8"))
    for name, count in sorted(Counter(outcome(**report) for report in reports.values()).items()):
        print(f"{name}: {count}")
