"""`conda gpuenv recipe`: list and show recipes, and add and remove the places that hold them."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from conda_gpuenv.cli import options
from conda_gpuenv.cli.output import Outcome, print_table
from conda_gpuenv.models.findings import Code, Finding, Refusal, Severity, note, redact, warning
from conda_gpuenv.settings import Settings
from conda_gpuenv.spec.recipes.added import added_sources, save_sources
from conda_gpuenv.spec.recipes.locations import InGit, Location, OnDisk, OnWeb, as_repository, locate
from conda_gpuenv.spec.recipes.lookup import BUILT_IN, Recipe, RecipeFinder
from conda_gpuenv.spec.resolving import resolve
from conda_gpuenv.spec.writing import toml_sections, toml_text

_SOURCE = "A folder, a .toml file, the URL of either, or a git repository as git+URL[@REF][#FOLDER]."


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for name, action, summary in (
        ("list", _list, "List the recipes, and where each comes from."),
        ("show", _show, "Print a recipe with all that it extends, and where each value came from."),
        ("add", _add, "Add a place that holds recipes."),
        ("remove", _remove, "Remove a place that was added. Its files stay."),
    ):
        subparser = actions.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(action=action)
        if action is _show:
            subparser.add_argument("recipe", help="A recipe's name, path or URL, or a TOML spec.")
        elif action is not _list:
            subparser.add_argument("source", help=_SOURCE)
        if action is _add:
            subparser.add_argument("--ref", help="The git repository's branch, tag or commit.")
        options.add_offline(subparser)
        options.add_output(subparser)


def run(args: argparse.Namespace) -> Outcome:
    outcome: Outcome = args.action(args)
    return outcome


def finder_for(settings: Settings) -> RecipeFinder:
    return RecipeFinder(settings.recipe_sources, offline=settings.offline)


def _list(args: argparse.Namespace) -> Outcome:
    finder = finder_for(options.read_settings(args))
    rows, faults = _describe(list(finder.recipes()))
    if not args.json:
        lines = [
            (r["name"] + (" (hidden)" if r["hidden"] else ""), r["description"], r["source"]) for r in rows
        ]
        print_table(("recipe", "description", "from"), lines)
    return Outcome([*finder.findings, *faults], {"recipes": rows})


def _describe(recipes: list[Recipe]) -> tuple[list[dict[str, Any]], list[Finding]]:
    """A row for each valid recipe, and a warning for each other."""
    rows, faults, names = [], [], set()
    for recipe in recipes:
        try:
            description = recipe.tables().get("description", "")
        except Refusal as refusal:
            faults.append(replace(refusal.findings[0], severity=Severity.WARNING))
        else:
            source = BUILT_IN if recipe.is_built_in else str(recipe.folder)
            hidden = recipe.name in names
            rows.append({"name": recipe.name, "description": description, "source": source, "hidden": hidden})
        names.add(recipe.name)
    return rows, faults


def _show(args: argparse.Namespace) -> Outcome:
    finder = finder_for(options.read_settings(args))
    recipe = finder.find(args.recipe, "recipe show")
    resolved = resolve(finder, recipe, recipe.tables(), Path.cwd())
    settings = [replace(s, value=_redacted(s.value)) for s in resolved.settings if s.key != ("extends",)]
    if not args.json:
        print(toml_text(toml_sections(settings)), end="")
    values = [{"key": ".".join(s.key), "value": s.value, "from": s.origin} for s in settings]
    used = [{"name": r.name, "from": r.label, "sha256": r.sha256} for r, _ in resolved.recipes]
    return Outcome(finder.findings, {"recipes": used, "values": values})


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    return redact(value) if isinstance(value, str) else value


def _add(args: argparse.Namespace) -> Outcome:
    source = _source(args.source, args.ref)
    finder = finder_for(options.read_settings(args))
    rows, findings = _describe(list(finder.recipes_in(source)))
    if not rows and (findings or not isinstance(source, OnWeb) or source.filename.endswith(".toml")):
        hint = "A recipe is a file NAME.toml, at the top or under recipes/. Name a repository as git+URL."
        raise Refusal(Finding(Code.INVALID_SPEC, f"{source} holds no sound recipe.", hint), *findings)
    if not rows:
        message = f"{source} lists no recipes, so each will be asked for there as NAME.toml."
        findings.append(warning(Code.NOTE, message, "If it is a git repository, add it as git+URL."))
    others = [other for other in added_sources() if not _same_place(locate(other), source)]
    save_sources([source.address, *others])
    names = [row["name"] for row in rows]
    if hidden := sorted({*names} & {recipe.name for recipe in finder.built_in()}):
        findings.append(note(f"Used in place of the built-in ones: {', '.join(hidden)}."))
    closing = f"Added {source}" + (f", with {', '.join(names)}." if names else ".")
    return Outcome([*finder.findings, *findings], {"source": str(source), "recipes": rows}, closing)


def _source(text: str, ref: str | None) -> Location:
    source = locate(text)
    is_bare_repository = isinstance(source, OnDisk) and (source.path / "HEAD").is_file()
    if not (ref or is_bare_repository):
        return source
    repository = as_repository(source)
    return replace(repository, ref=ref or repository.ref)


def _same_place(first: Location, second: Location) -> bool:
    """Whether two locations are equal but for their refs and credentials."""
    bare = (replace(place, ref="") if isinstance(place, InGit) else place for place in (first, second))
    return len({str(place).rstrip("/") for place in bare}) == 1


def _remove(args: argparse.Namespace) -> Outcome:
    named = locate(args.source)
    spellings = (named, as_repository(named))
    sources = added_sources()
    gone = [text for text in sources if any(_same_place(locate(text), place) for place in spellings)]
    if not gone:
        listed = f"Added: {', '.join(sources)}." if sources else "Nothing has been added."
        hint = f"{listed} Those under plugins.gpuenv_recipes are removed by editing .condarc."
        raise Refusal.of(Code.INVALID_SPEC, f"{args.source} is not an added recipe source.", hint)
    save_sources(text for text in sources if text not in gone)
    return Outcome(data={"removed": list(map(redact, gone))}, closing=f"Removed {', '.join(gone)}.")
