"""Tables that list packages → tables that name frameworks and CUDA limits."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.libraries import with_needs
from conda_gpuenv.models.findings import Code, Finding, redact, warning
from conda_gpuenv.runtime.secrets import is_secret, reference
from conda_gpuenv.spec import ranges
from conda_gpuenv.spec.convert.draft import Constraint, Priority, SpecDraft, truncate_version
from conda_gpuenv.spec.convert.indexes import convert_sources
from conda_gpuenv.spec.convert.sorting import cpu_twins_to_keep, plain_conda, plain_pip
from conda_gpuenv.spec.merging import Setting, settings_of, tables_of

# What a framework may want beyond the libraries that it always gets.
_ON_REQUEST = ("cudnn", "nccl", "nvcc", "tensorrt")


def convert(listed: dict[str, Any]) -> tuple[dict[str, Any], list[Finding]]:
    """Turn a list of packages into a spec's tables. Also return a finding for each thing left out."""
    draft = _draft_of(listed)
    dependencies = listed.get("dependencies", {})
    entries = {manager: dependencies.get(manager, []) for manager in ("conda", "pip")}
    kept = cpu_twins_to_keep(draft, entries)
    conda, pip = ([entry for entry in entries[manager] if entry not in kept[manager]] for manager in entries)
    tables = {
        **listed,
        "dependencies": {
            **dependencies,
            "conda": [*plain_conda(draft, conda), *kept["conda"]],
            "pip": [*plain_pip(draft, pip), *kept["pip"]],
        },
        "sources": convert_sources(draft, listed.get("sources", {})),
        "python": draft.combine("Python", draft.python),
    }
    framework_tables = listed.get("frameworks", {})
    tables["frameworks"] = {
        name: {**framework_tables.get(name, {}), "version": draft.combine(name, constraints)}
        for name, constraints in draft.frameworks.items()
    }
    tables["cuda"] = _cuda_table(draft, listed.get("cuda", {}).get("components", []))
    if listed.get("cuda", {}).get("compat"):
        tables["cuda"]["compat"] = True
    settings = [
        _without_secret(draft, setting) for setting in settings_of(tables, "") if _is_worth_writing(setting)
    ]
    return tables_of(settings), draft.findings()


def _is_worth_writing(setting: Setting) -> bool:
    is_open_limit = setting.key[0] in ("python", "cuda") and setting.value == ranges.ANY
    return not is_open_limit and (setting.value != {} or len(setting.key) > 1)


def _draft_of(listed: dict[str, Any]) -> SpecDraft:
    """Start from the keys that the input already has."""

    def constraints(table: dict[str, Any], key: str) -> list[Constraint]:
        return [Constraint(Priority.BUILD, table[key], f"{key} = {table[key]}")] if key in table else []

    return SpecDraft(
        frameworks={
            name: constraints(table, "version") for name, table in listed.get("frameworks", {}).items()
        },
        python=constraints(listed, "python"),
        cuda=constraints(listed.get("cuda", {}), "version"),
        cudnn=constraints(listed.get("cuda", {}), "cudnn"),
    )


def _cuda_table(draft: SpecDraft, asked: list[str]) -> dict[str, Any]:
    cudnn = draft.combine("cuDNN", draft.cudnn)
    components = list(draft.components)
    if draft.frameworks:
        brought = with_needs(c for name in draft.frameworks for c in frameworks()[name].components)
        # NVIDIA's wheels are in a list because a framework's wheel put them there.
        components = [
            name
            for name, entry in draft.components.items()
            if name in _ON_REQUEST and name not in brought and not entry.startswith("nvidia")
        ]
        if truncate_version(cudnn, 1) != cudnn and draft.cudnn[0].priority is not Priority.BUILD:
            cudnn = truncate_version(cudnn, 1)
            draft.leave_out(
                draft.cudnn[0].entry, f"Widened to cuDNN {cudnn}; the build sets the lowest minor"
            )
    return {"version": draft.combine("CUDA", draft.cuda), "cudnn": cudnn, "components": [*asked, *components]}


def _without_secret(draft: SpecDraft, setting: Setting) -> Setting:
    """A spec is meant to be shared. `${NAME}` is no secret, and stays."""
    value = setting.value
    if isinstance(value, dict):
        mirrors = {
            key: _without_secret(draft, replace(setting, value=url)).value for key, url in value.items()
        }
        return replace(setting, value=mirrors)
    if setting.key[0] == "variables" and isinstance(value, str) and is_secret(name := setting.key[-1], value):
        draft.leave_out(name, "Kept without its value, which is a secret; it is passed at run time")
        return replace(setting, value=reference(name))
    if setting.key[0] == "variables" or not isinstance(value, str) or redact(value) == value:
        return setting
    draft.leave_out(redact(value), "Kept without its credentials; write ${NAME} or use .netrc for them")
    return replace(setting, value=redact(value))


def too_old(tables: dict[str, Any]) -> list[Finding]:
    """Warnings for the frameworks that are pinned to releases from before the catalog."""
    return [
        warning(
            Code.UNSATISFIABLE,
            f"{name} {table['version']} is older than {oldest}, the first release that can be planned.",
            "Raise it under [frameworks].",
        )
        for name, table in tables.get("frameworks", {}).items()
        if not ranges.overlap(table["version"], f">={(oldest := frameworks()[name].oldest)}")
    ]
