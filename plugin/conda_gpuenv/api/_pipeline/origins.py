"""Remember what an environment was made from, and fill in a later request from that."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from conda_gpuenv import lockfile
from conda_gpuenv.api._pipeline.environments import chosen_prefix
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.api.values import Request
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.lockfile import Lock
from conda_gpuenv.models.findings import Code, Finding, Refusal, note, printable, redact, warning
from conda_gpuenv.models.spec import ReadOptions, Spec
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.origin import (
    LOCK_COPY,
    ORIGIN_PATH,
    SPEC_COPY,
    Origin,
    origin_text,
    read_origin,
    safe_in_a_clone,
)
from conda_gpuenv.prefix.preferences import preferences_in
from conda_gpuenv.prefix.record import Record, read_record
from conda_gpuenv.resolve.conda.channel_policy import configured_channels
from conda_gpuenv.spec.copying import copy_text
from conda_gpuenv.spec.loading import load_spec
from conda_gpuenv.wording import command

_MAX_CANDIDATES = 20


def planner_for(request: Request, prefix: str | Path | None, name: str | None, progress: Progress) -> Planner:
    """The planner of `export`. An environment gives its spec, its target and its installed versions."""
    if request.has_source and not (prefix or name):
        return Planner(request, progress)
    path = chosen_prefix(request, prefix, name)
    planner = planner_from_origin(request, path, progress)
    use_own_target(planner, path)
    planner.preferences = preferences_in(path)
    return planner


def planner_to_lock(
    request: Request, prefix: str | Path | None, name: str | None, progress: Progress, *, upgrade: bool
) -> tuple[Planner, Path | None]:
    """Like `planner_for`. Also return the lock's path, where it is not simply beside the spec."""
    if request.has_source and not (prefix or name):
        return Planner(request, progress), None
    path = chosen_prefix(request, prefix, name)
    planner = planner_from_origin(request, path, progress, needs_spec=True)
    if not planner.spec.targets:  # else the lock follows from the spec alone
        use_own_target(planner, path)
    planner.preferences = None if upgrade else preferences_in(path)
    output = None if request.has_source else known_origin(path).lock
    if planner.request.file == path / SPEC_COPY:
        output = Path(f"{planner.spec.name or path.name}.lock")
    return planner, output


def use_own_target(planner: Planner, prefix: Path) -> None:
    """Plan for the machine that the environment was made for, unless the request names another."""
    request, target = planner.request, (read_record(prefix) or Record()).target
    if target and target.name == "local" and target.gpus and planner.here.machine.gpus:
        target = None  # it was detected, and the card may have changed since
    if target and not request.target and target.name in planner.source.targets:
        request = replace(request, target=target.name)  # as the file describes it now
    if target and not target.gpus and not request.machine.gpus and request.target in (None, target.name):
        request = replace(request, cpu=True)
    planner.request, planner.default_machine = request, target


def known_origin(prefix: Path) -> Origin:
    if origin := read_origin(prefix):
        return origin
    update = command("conda", "gpuenv", "update", "-p", prefix, "-f", "SPEC")
    hint = f"Run {update} once, and it remembers. `conda gpuenv init -p` writes a spec from an environment."
    raise Refusal.of(Code.USAGE, f"{prefix} does not know its spec.", hint)


def planner_from_origin(
    request: Request, prefix: Path, progress: Progress, *, needs_spec: bool = False
) -> Planner:
    """A planner for the request's file, else for the environment's lock if up to date, else for its spec."""
    Environment.existing(prefix)
    if request.has_source:
        return Planner(request, progress)
    origin = known_origin(prefix)
    file = origin.spec_in(prefix)
    if file is None:
        if needs_spec:
            update = command("conda", "gpuenv", "update", "-p", prefix, "-f", "SPEC")
            message = f"{prefix} was made from the lock {origin.lock}, and the lock's spec was not found."
            hint = f"If you have the spec, run {update} once. Else ask its owner for a new lock."
            raise Refusal.of(Code.USAGE, message, hint)
        lock = origin.lock if origin.lock and origin.lock.is_file() else prefix / LOCK_COPY
        planner = Planner(replace(request, lock=lock), progress)
        if lock != origin.lock:
            planner.notes.append(_gone(origin.lock, lock))
        return planner
    options = origin.options if file == origin.file else ReadOptions(adapt=origin.options.adapt)
    planner = Planner(_reading(request, file, options), progress)
    if origin.file and file != origin.file:
        planner.notes.append(_gone(origin.file, file))
    if origin.lock and origin.lock.is_file() and not needs_spec and request.options == ReadOptions():
        locked = lockfile.read_lock(origin.lock)
        if file != origin.file or lock_fits(locked, planner.spec):
            return Planner(replace(request, lock=origin.lock), progress, locked)
        message = f"{origin.lock} no longer fits {file}, so the spec is used."
        planner.notes.append(note(message, "`conda gpuenv lock` brings the lock up to date."))
    return planner


def lock_fits(lock: Lock, spec: Spec) -> bool:
    return any(lock.spec_sha256 == lockfile.fingerprint(spec, cpu=cpu) for cpu in (False, True))


def _gone(original: Path | None, copy: Path) -> Finding:
    message = f"{original} has gone, so the environment's own copy is used: {copy}."
    hint = "If the file has moved, name it once to `conda gpuenv update`."
    return warning(Code.INVALID_FILE, message, hint)


def _reading(request: Request, file: Path, remembered: ReadOptions) -> Request:
    """The request for `file`, read as it was before. The request's own flags win."""
    given = {name: getattr(request, name) for name in request.options.to_json()}
    return replace(request, file=file).with_options(replace(remembered, **given))


def origin_files(planner: Planner, prefix: Path, *, is_new: bool = False) -> dict[Path, bytes]:
    """The files that record the planner's spec or lock in `prefix`, but for those that are up to date."""
    request, source, old = planner.request, planner.source, Origin()
    if not is_new:
        with suppress(Refusal):  # a damaged one is replaced
            old = read_origin(prefix) or old
    named = Path(os.path.abspath(source.file if isinstance(source, Spec) else str(request.lock)))
    copies: dict[Path, str] = {}
    if named == prefix / LOCK_COPY and not is_new:
        origin = old
    elif isinstance(source, Spec) and named == prefix / SPEC_COPY and not is_new:
        # The copy stands in for a file that has gone, or else the user has chosen it over the file.
        has_gone = old.file and not old.file.exists()
        origin = replace(old, lock=None) if has_gone else Origin(None, None, old.recipe, source.options)
        if replace(source.options, adapt=False) != ReadOptions():  # a copy holds what such flags say
            copies[SPEC_COPY] = _spec_copy(source)
    elif isinstance(source, Spec):
        recipe = source.recipes[0].name if request.recipe else None
        lasts = not recipe and _is_permanent(named) and named != prefix / SPEC_COPY
        origin = Origin(named if lasts else None, None, recipe, source.options)
        copies[SPEC_COPY] = _spec_copy(source)
    elif found := next(_specs_of(source, named, request, old), None):
        origin = Origin(Path(found.file), named, None, found.options)
        copies[SPEC_COPY] = _spec_copy(found)
    elif old.lock == named and old.file:
        origin = old
    else:
        origin, copies[LOCK_COPY] = Origin(lock=named), lockfile.lock_text(source, prefix)
    texts = {prefix / name: safe_in_a_clone(text, prefix) for name, text in copies.items()}
    texts[prefix / ORIGIN_PATH] = origin_text(origin, prefix)
    files = {path: text.encode(errors="replace") for path, text in texts.items()}
    return {f: data for f, data in files.items() if is_new or not f.is_file() or f.read_bytes() != data}


def _is_permanent(path: Path) -> bool:
    """A pipe, or /dev/stdin, will hold something else the next time."""
    return path.is_file() and not str(path).startswith(("/dev/stdin", "/dev/fd/", "/proc/"))


def _spec_copy(spec: Spec) -> str:
    if spec.sources.adds_channels and spec.sources.channels:  # a TOML spec has no key for that
        channels = dict.fromkeys((*spec.sources.channels, *map(redact, configured_channels())))
        spec = replace(spec, sources=replace(spec.sources, channels=tuple(channels)))
    return f"# This environment's own copy of {printable(redact(spec.file))}.\n{copy_text(spec)}"


def _specs_of(lock: Lock, path: Path, request: Request, old: Origin) -> Iterator[Spec]:
    """Yield each spec that the lock can have been written from. A lock holds only its spec's hash."""
    beside = [f for suffix in ("toml", "yml", "yaml", "txt") for f in sorted(path.parent.glob(f"*.{suffix}"))]
    beside.sort(key=lambda file: file.stem != path.stem)
    flags = (ReadOptions(), ReadOptions(adapt=True))
    candidates = [(file, options) for file in beside[:_MAX_CANDIDATES] for options in flags]
    for file, options in [(old.file, old.options), *candidates]:
        if file and _is_permanent(file):
            with suppress(Refusal, OSError):
                spec = load_spec(file, options, recipe_sources=request.settings.recipe_sources, offline=True)
                if lock_fits(lock, spec):
                    yield spec
