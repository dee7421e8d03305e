"""Merge a file and its recipes into a Spec."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.classify import split_version
from conda_gpuenv.credentials import MASK, URL_IN_REQUIREMENT, conceal, disarm, expand
from conda_gpuenv.models.findings import Code, redact, warning
from conda_gpuenv.models.spec import (
    CudaSpec,
    FileRules,
    FolderBuild,
    FrameworkSpec,
    ReadOptions,
    SourceSettings,
    Spec,
    TargetSpec,
    UsedRecipe,
)
from conda_gpuenv.runtime.secrets import concealed, is_secret
from conda_gpuenv.spec import ranges
from conda_gpuenv.spec.merging import CONDA, FIND_LINKS, FLAGS, PIP, Setting, merge, settings_of, tables_of
from conda_gpuenv.spec.problems import BadValue, invalid, quoted
from conda_gpuenv.spec.recipes.locations import OnDisk
from conda_gpuenv.spec.recipes.lookup import BUILT_IN, Recipe, RecipeFinder
from conda_gpuenv.spec.requirements import is_url, parse_conda, path_from, project_path, with_path
from conda_gpuenv.spec.writing import inline


@dataclass(frozen=True)
class Resolved:
    settings: list[Setting]
    recipes: list[tuple[Recipe, list[Setting]]]  # each with all that it sets


def resolve(finder: RecipeFinder, file: Recipe, tables: dict[str, Any], folder: Path) -> Resolved:
    """Merge `file`, whose validated content is `tables`, over its recipes. Paths will start at `folder`."""
    layers = [(file, tables), *finder.ancestors(file, tables)]
    rebased = [(recipe, settings_in(recipe, own, folder)) for recipe, own in layers]
    return Resolved(merge(*(settings for _, settings in rebased)), rebased)


def settings_in(file: Recipe, tables: dict[str, Any], folder: Path) -> list[Setting]:
    """Return what one file sets, with its paths relative to `folder`."""
    return [
        _rebased(setting, file, folder) for setting in settings_of(_with_implied_keys(tables), file.label)
    ]


def _with_implied_keys(tables: dict[str, Any]) -> dict[str, Any]:
    """Spell out what a `python` dependency and a framework's build tag say, so that they merge as keys."""
    tables = tables_of(settings_of(tables, ""))
    for framework in tables.get("frameworks", {}).values():
        if "version" in framework:
            version, cuda = split_version(framework["version"])
            framework["version"] = ranges.version_range(version)
            if cuda:
                limits = tables.setdefault("cuda", {})
                limits["version"] = ranges.both(limits.get("version", ranges.ANY), cuda)
    for build in tables.get("builds", {}).values():
        build.setdefault("path", ".")
    conda = tables.get("dependencies", {}).get("conda", [])
    for entry in [entry for entry in conda if parse_conda(entry).name == "python"]:
        python = parse_conda(entry)
        try:
            wanted = ranges.version_range(python.version)
        except BadValue:  # "3.9|3.11" is no PEP 440 range, and conda's solver reads it
            continue
        tables["python"] = ranges.both(tables.get("python", ranges.ANY), wanted)
        if not (python.build or python.channel or python.options):
            conda.remove(entry)
    return tables


def _path_in(setting: Setting) -> str | None:
    value = setting.value
    if not isinstance(value, str) or value.removeprefix("-e ").startswith("${"):
        return None
    if setting.key == PIP:
        return project_path(value)
    if setting.key[::2] == ("builds", "path"):
        return value
    if setting.key == FIND_LINKS:
        return None if is_url(value) else value
    return value if setting.key[0] == "sources" and value[0] in "./~" else None


def _rebased(setting: Setting, file: Recipe, folder: Path) -> Setting:
    path = _path_in(setting)
    if path is None:
        return setting
    if not isinstance(file.location, OnDisk):
        where = f"{file.label}: {'.'.join(setting.key)}"
        raise invalid(where, f"a remote recipe cannot name the path {quoted(path)}", "Use a URL.")
    home, rebased = file.location.path.parent, os.path.expanduser(path)
    if home != folder and not os.path.isabs(rebased):
        rebased = path_from(folder, home / rebased)
    return replace(setting, value=with_path(setting.value, rebased) if setting.key == PIP else rebased)


def _absolute(setting: Setting, folder: Path) -> Setting:
    """Make a source's path absolute, since conda and pip get it with no folder to start from."""
    if setting.key[0] != "sources" or _path_in(setting) is None:
        return setting
    path = Path(os.path.abspath(folder / setting.value))
    return replace(setting, value=str(path) if setting.key == FIND_LINKS else path.as_uri())


def _reference(text: str) -> str:
    """The reference form of a URL on a server. A path or a channel's name is no secret, and is expanded."""
    expanded = expand(text)
    return conceal(text) if re.match(r"(?!(git\+)?file:)[\w+]+://|\$\{", expanded) else expanded


def _concealed(key: tuple[str, ...], value: Any, *, is_remote: bool) -> Any:
    if isinstance(value, dict):
        return {name: _concealed(key, item, is_remote=is_remote) for name, item in value.items()}
    if not isinstance(value, str) or not (key[0] == "sources" or key in (PIP, CONDA)):
        return value
    if is_remote and (key != CONDA or "/" in value):
        value = disarm(value)
    if key == PIP:
        return URL_IN_REQUIREMENT.sub(lambda url: _reference(url[0]), value)
    if key == CONDA:
        channel, colons, package = value.rpartition("::")
        return conceal(channel) + colons + conceal(package)
    return _reference(value)


def concealed_options(options: ReadOptions) -> ReadOptions:
    return replace(
        options,
        channels=tuple(map(_reference, options.channels)),
        with_packages=tuple(_concealed(PIP, line, is_remote=False) for line in options.with_packages),
    )


def _without_credentials(resolved: Resolved) -> Iterator[Setting]:
    """Yield the settings with URLs in reference form. A remote recipe may not read a ${NAME}."""
    trusted = {FLAGS, *(recipe.label for recipe, _ in resolved.recipes if not recipe.is_remote)}
    for setting in resolved.settings:
        value = _concealed(setting.key, setting.value, is_remote=setting.origin not in trusted)
        yield replace(setting, value=value)


def _sources_and_variables(settings: Sequence[Setting]) -> Iterator[str]:
    for setting in settings:
        names_a_source = setting.key in (PIP, CONDA) and re.search("://|::|@|channel|url", setting.value)
        if setting.key[0] == "variables" and setting.key[1:] and is_secret(setting.key[1], setting.value):
            yield f"{'.'.join(setting.key)} = {MASK}"
        elif setting.key[1:] and (setting.key[0] in ("sources", "variables") or names_a_source):
            yield redact(f"{'.'.join(setting.key)} = {inline(setting.value)}")


def _used_recipes(layers: Sequence[tuple[Recipe, list[Setting]]], folder: Path) -> Iterator[UsedRecipe]:
    seen: Counter[str] = Counter()
    for recipe, settings in layers:
        # A lock lists recipes by name, and a team's `paddle` may extend the built-in one.
        seen[recipe.name] += 1
        name = recipe.name if seen[recipe.name] == 1 else f"{recipe.name} ({seen[recipe.name]})"
        location = BUILT_IN if recipe.is_built_in else str(recipe.location)
        if isinstance(recipe.location, OnDisk) and not recipe.has_siblings:
            location = path_from(folder, recipe.location.path)
        yield UsedRecipe(
            name, location, recipe.sha256, recipe.is_remote, tuple(_sources_and_variables(settings))
        )


def build_spec(resolved: Resolved, file: str, folder: Path, *, is_recipe: bool) -> Spec:
    """Turn merged settings into a Spec. With `is_recipe`, the file itself is listed among the recipes."""
    tables = tables_of(_absolute(setting, folder) for setting in _without_credentials(resolved))
    dependencies = tables.get("dependencies", {})

    def wanted(table: dict[str, Any], key: str) -> str:
        return ranges.specifier(table.get(key, ranges.ANY))

    cuda = None
    if (limits := tables.get("cuda")) is not None:
        cuda = CudaSpec(
            wanted(limits, "version"),
            wanted(limits, "cudnn"),
            tuple(limits.get("components", ())),
            limits.get("compat", False),
        )
    return Spec(
        name=tables.get("name"),
        python=wanted(tables, "python"),
        frameworks={
            name: FrameworkSpec(wanted(framework, "version"), framework.get("source", "any"))
            for name, framework in tables.get("frameworks", {}).items()
        },
        cuda=cuda,
        conda=tuple(dependencies.get("conda", ())),
        pip=tuple(dependencies.get("pip", ())),
        constraints=tuple(dependencies.get("constraints", ())),
        overrides=tuple(dependencies.get("overrides", ())),
        file_rules=FileRules(
            *(tuple(tables.get("sources", {}).get(key, ())) for key in FileRules().tables())
        ),
        builds=tuple(
            FolderBuild(name=canonicalize_name(name), **build)
            for name, build in tables.get("builds", {}).items()
        ),
        as_of=date.fromisoformat(tables["as-of"]) if "as-of" in tables else None,
        sources=_source_settings(tables.get("sources", {})),
        variables=concealed(tables.get("variables", {})),
        targets={
            name: TargetSpec(**{**target, "gpus": tuple(target.get("gpus", ()))})
            for name, target in tables.get("targets", {}).items()
        },
        recipes=tuple(_used_recipes(resolved.recipes[0 if is_recipe else 1 :], folder)),
        findings=tuple(
            warning(Code.INVALID_SPEC, f"{recipe.label} sets nothing.", "Check that it was saved whole.")
            for recipe, settings in resolved.recipes
            if not settings
        ),
        file=file,
        folder=folder,
        relative_paths=tuple(
            Path(os.path.abspath(folder / path))
            for path in map(_path_in, resolved.settings)
            if path and not os.path.isabs(path)
        ),
    )


def _source_settings(sources: dict[str, Any]) -> SourceSettings:
    vendors = sources.get("vendor-indexes")
    return SourceSettings(
        channels=tuple(sources.get("channels", ())),
        index_url=sources.get("index-url"),
        extra_index_urls=tuple(sources.get("extra-index-urls", ())),
        find_links=tuple(sources.get("find-links", ())),
        no_index=sources.get("no-index", False),
        prereleases=sources.get("prereleases", False),
        vendor_indexes=True if isinstance(vendors, dict) else vendors,
        vendor_mirrors=vendors if isinstance(vendors, dict) else {},
    )
