"""What an environment holds, so that an update changes as little as it can."""

from __future__ import annotations

from pathlib import Path

from conda_gpuenv.models.plan import Preferences
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.record import Record, read_record


def preferences_in(prefix: Path) -> Preferences:
    environment, record = Environment(prefix), read_record(prefix) or Record()
    return Preferences(
        {name: (held["version"], held["source"]) for name, held in record.frameworks.items()},
        record.cuda,
        {name: (package.version, package.build) for name, package in environment.conda_packages.items()},
        {name: package.version for name, package in environment.wheels.items()},
        are_settled=True,
    )
