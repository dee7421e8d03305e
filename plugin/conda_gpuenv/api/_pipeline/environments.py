"""Which environment a call means."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.api.values import Request
from conda_gpuenv.install.prefixes import is_environment, recovered, require_updatable
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.models.findings import Code, Finding, Refusal
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.prefix.origin import SPEC_COPY, Origin, read_origin
from conda_gpuenv.wording import listed

_NAME_IT = "Give -n NAME or -p PATH."


def chosen_prefix(request: Request, prefix: str | Path | None, name: str | None) -> Path:
    """The named environment, or else the active one."""
    path = request.settings.find_prefix(prefix, name) or os.environ.get("CONDA_PREFIX")
    if not path:
        raise Refusal.of(Code.USAGE, "No environment is named or active.", _NAME_IT)
    return Path(os.path.abspath(path))


@contextmanager
def opened(
    request: Request, prefix: str | Path | None, name: str | None, progress: Progress
) -> Iterator[tuple[Path, list[Finding]]]:
    """Yield the environment to change, and the findings on an earlier change that was cut off.

    That is undone before any file is read, since it may have edited the spec.
    """
    path = chosen_prefix(request, prefix, name)
    progress.works_on(path)
    with recovered(None if request.settings.dry_run else path, dry_run=False) as earlier:
        require_updatable(path)
        yield path, earlier


def environment_of(planner: Planner) -> Path:
    """The environment that an update to the planner's file means, where the call names none.

    A folder's, a recipe's or a lock's name never chooses one: other projects have the same.
    """
    request, source, active = planner.request, planner.source, _active()
    namesake = request.settings.find_prefix(None, source.name)
    is_named = isinstance(source, Spec) and not (source.has_default_name or request.recipe)
    if request.recipe:  # any number of environments may start from one
        recipe = planner.spec.recipes[0].name
        own = [active] if active else [p for p in known_environments() if _origin(p).recipe == recipe]
    else:
        files = [Path(request.lock or planner.spec.file)]
        if not isinstance(source, Spec):  # a lock stands for its spec too
            files += [source.reading.spec] if source.reading and source.reading.spec else []
        own = remembering(files, also=[namesake])
    if active in own:
        return active
    if is_named and namesake in own:
        return namesake
    if len(own) > 1:
        raise _in_doubt(f"{listed(list(map(str, own)))} were all made from this file.")
    if own:
        return own[0]
    if namesake and namesake != active and is_environment(namesake):
        origin = _origin(namesake)
        belongs_to = next((file for file in (origin.file, origin.lock) if file and file.exists()), None)
        if is_named and not belongs_to:
            return namesake
        if is_named or not active or origin == Origin():
            made = f"was made from {belongs_to}" if belongs_to else "is not known to come from it"
            raise _in_doubt(f"{namesake} has the name that this file gives, but {made}.")
    if active and not (is_named and namesake != active):
        return active
    if is_named and namesake:
        return namesake  # which the update refuses, if it does not exist
    raise Refusal.of(Code.USAGE, "No environment is named or active, or was made from this file.", _NAME_IT)


def _in_doubt(reason: str) -> Refusal:
    return Refusal.of(Code.USAGE, f"It is not clear which environment is meant: {reason}", _NAME_IT)


def _active() -> Path | None:
    """Base does not count: it is active by default, and is never updated."""
    from conda.base.context import context

    active = os.environ.get("CONDA_PREFIX")
    return (
        Path(os.path.abspath(active))
        if active and not is_same(Path(active), Path(context.root_prefix))
        else None
    )


def known_environments(also: Iterable[Path | None] = ()) -> list[Path]:
    """Those that conda knows and those of `also`, each once, with the active one first."""
    from conda.core.envs_manager import list_all_known_prefixes

    found: dict[Path, Path] = {}
    for prefix in filter(None, [_active(), *also, *map(Path, list_all_known_prefixes())]):
        if os.path.isdir(prefix / "conda-meta"):
            found.setdefault(prefix.resolve(), prefix)
    return list(found.values())


def remembering(files: list[Path], also: Iterable[Path | None] = ()) -> list[Path]:
    """The environments whose spec or lock is one of `files`."""

    def remembers(prefix: Path) -> bool:
        origin = _origin(prefix)
        own = filter(None, (origin.file, origin.lock, prefix / SPEC_COPY))
        return any(is_same(path, file) for path in own for file in files)

    return list(filter(remembers, known_environments(also)))


def _origin(prefix: Path) -> Origin:
    with suppress(Refusal, OSError):  # another environment's damage is not this call's concern
        return read_origin(prefix) or Origin()
    return Origin()


def is_same(first: Path, second: Path) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)
