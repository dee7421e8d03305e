"""The commented spec that `init` writes."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.models.findings import Finding, redact
from conda_gpuenv.spec.merging import Key, settings_of
from conda_gpuenv.spec.schema import SpecFile
from conda_gpuenv.spec.writing import comment, toml_sections, toml_text

_HEADER = "A conda gpuenv spec. Every key is optional. `conda gpuenv plan -f FILE` shows what it gives."
# For each table: what it is for, and an example to show where the spec has no such table.
_GUIDE: dict[str, tuple[str, dict[str, Any]]] = {
    "frameworks": (
        f'GPU builds of {", ".join(frameworks())}: "*", a series such as "2.6", or a range.',
        {"torch": ">=2.4"},
    ),
    "cuda": (
        "Limits on CUDA and cuDNN, and tools to add. With no limit, the cards and the driver decide.",
        {"version": "12", "components": ["nvcc"]},
    ),
    "dependencies": ("Other packages.", {"conda": ["pandas"], "pip": ["tqdm"]}),
    "sources": (
        "What is not set here comes from your conda and pip configuration.",
        {"channels": ["conda-forge"]},
    ),
    "variables": ("Set on activation, as literal text.", {"OMP_NUM_THREADS": "4"}),
    "targets": (
        "Machines other than this one. `conda gpuenv detect` prints such a table.",
        {"lab": {"gpus": ["RTX 3060"], "driver": "535"}},
    ),
}


def starter_text(tables: Mapping[str, Any], findings: Iterable[Finding] = ()) -> str:
    """Return `tables` as a spec to edit, with `findings` as comments at its end."""
    sections = _sections({key: tables[key] for key in SpecFile.known_keys() if key in tables})
    sections[()] = [comment(_HEADER), *sections.get((), [])]
    if "python" not in tables:
        sections[()].append('# python = "3.12"  # default: the newest that the plan allows')
    for name, (purpose, example) in _GUIDE.items():
        if not any(table[:1] == (name,) for table in sections):
            sections |= {key: list(map(comment, lines)) for key, lines in _sections({name: example}).items()}
        next(lines for table, lines in sections.items() if table[:1] == (name,)).insert(0, comment(purpose))
    notes = [
        comment(line)
        for finding in findings
        for line in textwrap.wrap(
            redact(f"- {finding.message} {finding.hint}"),
            width=100,
            subsequent_indent="  ",
            break_long_words=False,
            break_on_hyphens=False,
        )
    ]
    text = toml_text(sections)
    if notes:
        text += "\n".join(["", comment("Added, changed or left out:"), *notes, ""])
    return text


def _sections(tables: Mapping[str, Any]) -> dict[Key, list[str]]:
    return toml_sections(settings_of(tables, ""))
