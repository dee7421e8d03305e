"""Put an adapted spec's pins into the tables that `init --from` writes."""

from __future__ import annotations

from typing import Any

from conda_gpuenv.catalog.libraries import TOOLKIT
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.spec.ranges import version_range
from conda_gpuenv.spec.requirements import project_path


def with_pins_of(listed: dict[str, Any], spec: Spec) -> dict[str, Any]:
    dependencies = listed.get("dependencies", {})
    # Paths stay as they are listed: those of `spec` start at the old file, not at the new one.
    paths = [line for line in dependencies.get("pip", ()) if project_path(line)]
    pins = {"conda": spec.conda, "pip": (*(line for line in spec.pip if not project_path(line)), *paths)}
    pins |= {"constraints": spec.constraints, "overrides": spec.overrides}
    tables = listed | {
        "python": version_range(spec.python),
        "frameworks": {
            name: {"version": version_range(given.version)}
            | ({} if given.source == "any" else {"source": given.source})
            for name, given in spec.frameworks.items()
        },
        "dependencies": {key: list(lines) for key, lines in pins.items() if lines},
    }
    if spec.cuda:
        limits = {"version": version_range(spec.cuda.version), "cudnn": version_range(spec.cuda.cudnn)}
        extra = [name for name in spec.cuda.components if name not in TOOLKIT or not spec.frameworks]
        tables["cuda"] = {**limits, "components": extra} | ({"compat": True} if spec.cuda.compat else {})
    if spec.as_of:
        tables["as-of"] = spec.as_of.isoformat()
    return tables
