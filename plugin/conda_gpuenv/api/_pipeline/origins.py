"""Remember what an environment was made from, and fill in a later request from that."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

from conda_gpuenv import lockfile
from conda_gpuenv.api._pipeline.environments import is_same
from conda_gpuenv.api._pipeline.locks.planning import is_permanent
from conda_gpuenv.api._pipeline.locks.staleness import lags_behind_its_files
from conda_gpuenv.api._pipeline.planner import Planner, read_spec
from conda_gpuenv.api.values import Request
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.lockfile import Lock, fingerprint
from conda_gpuenv.lockfile.model import Reading
from conda_gpuenv.lockfile.parts import chosen_parts, parts_in, with_parts
from conda_gpuenv.models.findings import Code, Finding, Refusal, note, printable, redact, warning
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.models.spec import ReadOptions, Spec
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.origin import (
    INSTALLED,
    LOCK_COPY,
    ORIGIN_PATH,
    SPEC_COPY,
    Origin,
    origin_text,
    read_origin,
    safe_in_a_clone,
)
from conda_gpuenv.prefix.record import Record, read_record
from conda_gpuenv.resolve.conda.channel_policy import configured_channels
from conda_gpuenv.spec.copying import copy_text
from conda_gpuenv.wording import command

_MAX_CANDIDATES = 20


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
    origin = origin_with_spec(prefix) if needs_spec else known_origin(prefix)
    locked = (
        lockfile.read_lock(origin.lock) if not needs_spec and origin.lock and origin.lock.is_file() else None
    )
    flags = request.options.over(origin.options)
    parts = ReadOptions(extras=flags.extras, groups=flags.groups)
    file = origin.spec_in(prefix)
    if file is None:
        if needs_spec:
            update = command("conda", "gpuenv", "update", "-p", prefix, "-f", "SPEC")
            message = f"{prefix} was made from the lock {origin.lock}, and the lock's spec was not found."
            hint = f"If you have the spec, run {update} once. Else ask its owner for a new lock."
            raise Refusal.of(Code.USAGE, message, hint)
        lock = origin.lock if origin.lock and locked else prefix / LOCK_COPY
        planner = Planner(
            replace(request, lock=lock).with_options(request.options.over(parts)), progress, locked
        )
        if lock != origin.lock:
            planner.notes.append(_gone(origin.lock, lock))
        return planner
    if file != origin.file:  # a copy holds what the other flags said
        flags = request.options.over(ReadOptions(adapt=origin.options.adapt))
    planner = Planner(replace(request, file=file).with_options(flags), progress)
    if origin.file and file != origin.file:
        planner.notes.append(_gone(origin.file, file))
    if locked and _only_picks_parts(request.options, locked):
        if file != origin.file or _still_fits(locked, planner):
            following = request.with_options(parts if locked.reading else ReadOptions())
            return Planner(replace(following, lock=origin.lock), progress, locked)
        message = f"{origin.lock} no longer fits {file}, so the spec is used."
        planner.notes.append(note(message, "`conda gpuenv lock` brings the lock up to date."))
    return planner


def origin_with_spec(prefix: Path) -> Origin:
    """An environment that knows only its lock takes the spec that the lock names, if that is there."""
    origin = known_origin(prefix)
    reading = (
        not origin.file and origin.lock and origin.lock.is_file() and lockfile.read_lock(origin.lock).reading
    )
    if reading and reading.spec and reading.spec.exists():
        return replace(
            origin, file=reading.spec, options=with_parts(reading.options, parts_in(origin.options))
        )
    return origin


def _only_picks_parts(flags: ReadOptions, lock: Lock) -> bool:
    return (replace(flags, extras=(), groups=()) if lock.reading else flags) == ReadOptions()


def _still_fits(lock: Lock, planner: Planner) -> bool:
    """Whether the lock holds what the planner's spec asks for, with its extras and groups."""
    if lock.reading is None:
        return lock.fits(planner.spec)
    flags, cpu = lock.reading.options, lock.reading.cpu
    with suppress(Refusal):
        own = planner.reading(flags)
        fits = lock.fits(own.spec) and all(
            lock.parts[part].spec_sha256
            == fingerprint(planner.reading(with_parts(flags, [part])).spec, cpu=cpu)
            for part in chosen_parts(lock, planner.spec.options)
        )
        return fits and not lags_behind_its_files(lock, own)
    return False


def _gone(original: Path | None, copy: Path) -> Finding:
    message = f"{original} has gone, so the environment's own copy is used: {copy}."
    hint = "If the file has moved, name it once to `conda gpuenv update`."
    return warning(Code.INVALID_FILE, message, hint)


def origin_files(planner: Planner, prefix: Path, *, is_new: bool = False) -> dict[Path, bytes]:
    """The files that record the planner's spec or lock in `prefix`, but for those that are up to date."""
    request, source, old = planner.request, planner.source, Origin()
    if not is_new:
        with suppress(Refusal):  # a damaged one is replaced
            old = read_origin(prefix) or old
    named = Path(os.path.abspath(source.file if isinstance(source, Spec) else str(request.lock)))
    copies: dict[Path, str] = {}
    if named == prefix / LOCK_COPY and not is_new:
        origin = replace(old, options=old.options if old.file else request.options)
    elif isinstance(source, Spec) and named == prefix / SPEC_COPY and not is_new:
        # The copy stands in for a file that has gone, or else the user has chosen it over the file.
        has_gone = old.file and not old.file.exists()
        origin = replace(old, lock=None) if has_gone else Origin(None, None, old.recipe, source.options)
        if replace(source.options, adapt=False) != ReadOptions():  # a copy holds what such flags say
            copies[SPEC_COPY] = _spec_copy(source)
    elif isinstance(source, Spec):
        recipe = source.recipes[0].name if request.recipe else None
        lasts = not recipe and is_permanent(named) and named != prefix / SPEC_COPY
        origin = Origin(named if lasts else None, None, recipe, source.options)
        copies[SPEC_COPY] = _spec_copy(source)
    elif found := next(_specs_of(source, named, request, old), None):
        origin = Origin(Path(os.path.abspath(found.file)), named, None, found.options)
        copies[SPEC_COPY] = _spec_copy(found)
    elif old.file and _is_lock_of(source, named, old):  # though the spec has changed since
        flags = (
            with_parts(source.reading.options, parts_in(request.options)) if source.reading else old.options
        )
        origin = replace(old, lock=named, options=flags)
    else:
        origin = Origin(lock=named, options=request.options)
        copies[LOCK_COPY] = lockfile.lock_text(source, prefix)
    texts = {prefix / name: safe_in_a_clone(text, prefix) for name, text in copies.items()}
    texts[prefix / ORIGIN_PATH] = origin_text(origin, prefix)
    files = {path: text.encode(errors="replace") for path, text in texts.items()}
    return {f: data for f, data in files.items() if is_new or not f.is_file() or f.read_bytes() != data}


def _spec_copy(spec: Spec) -> str:
    if spec.sources.adds_channels and spec.sources.channels:  # a TOML spec has no key for that
        channels = dict.fromkeys((*spec.sources.channels, *map(redact, configured_channels())))
        spec = replace(spec, sources=replace(spec.sources, channels=tuple(channels)))
    return f"# This environment's own copy of {printable(redact(spec.file))}.\n{copy_text(spec)}"


def _is_lock_of(lock: Lock, path: Path, origin: Origin) -> bool:
    assert origin.file
    if lock.reading and lock.reading.spec:
        return is_same(lock.reading.spec, origin.file)
    return any(is_same(path, own) for own in (origin.lock, origin.file.with_suffix(".lock")) if own)


def _specs_of(lock: Lock, path: Path, request: Request, old: Origin) -> Iterator[Spec]:
    """Yield each spec that the lock fits, with the request's extras and groups."""
    beside = [f for suffix in ("toml", "yml", "yaml", "txt") for f in sorted(path.parent.glob(f"*.{suffix}"))]
    beside.sort(key=lambda file: file.stem != path.stem)
    named = [lock.reading.spec] if lock.reading else []
    # Format 1 holds only the spec's hash.
    flags = [lock.reading.options] if lock.reading else [old.options, ReadOptions(), ReadOptions(adapt=True)]
    plain = replace(request, lock=None, settings=replace(request.settings, offline=True))
    for file, options in product([*named, old.file, *beside[:_MAX_CANDIDATES]], dict.fromkeys(flags)):
        if file and is_permanent(file):
            with suppress(Refusal, OSError):
                reading, chosen = replace(plain, file=file), with_parts(options, parts_in(request.options))
                if lock.fits(spec := read_spec(reading.with_options(options))):
                    yield spec if chosen == options else read_spec(reading.with_options(chosen))


def installed_file(planner: Planner, plan: Plan, prefix: Path) -> dict[Path, bytes]:
    """The file that holds the plan, for `undo` and for the branches of its commits."""
    source, plans = planner.source, {plan.target.name: plan}
    lock = source if isinstance(source, Lock) else lockfile.make_lock(source, plans, cpu=not plan.target.gpus)
    lock = replace(lock, targets=plans, reading=Reading(None, ReadOptions(), not plan.target.gpus), parts={})
    return {
        prefix / INSTALLED: safe_in_a_clone(lockfile.lock_text(lock, prefix), prefix).encode(errors="replace")
    }
