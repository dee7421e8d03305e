"""Changes to a prefix that end in the old state or the new one, whatever stops them."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from conda_gpuenv.install.locks import locked
from conda_gpuenv.install.space import nearest_existing, reporting_a_full_disk
from conda_gpuenv.install.undo.journal import Journal
from conda_gpuenv.install.undo.signals import interruptible, uninterrupted
from conda_gpuenv.models.findings import Code, Finding, Refusal, note, warning

PATIENCE_SECONDS = 10

_HEARTBEAT_SECONDS = 0.1
_WATCHDOG = f"import sys; sys.stdin.read(); import {__name__} as guard; guard.undo_orphan(sys.argv[1])"
_ACCESS_HINT = "Close the programs that use the environment and check its permissions, then try again."


def require_writable(prefix: Path) -> None:
    folder = nearest_existing(prefix)
    if not os.access(folder, os.W_OK | os.X_OK):
        message = f"{folder} is read-only for you."
        raise Refusal.of(Code.INVALID_PREFIX, message, "Ask its owner, or choose another place with -p.")
    if (prefix / "conda-meta" / "frozen").is_file():
        message = f"{prefix} is marked as frozen."
        raise Refusal.of(Code.INVALID_PREFIX, message, "If it may change, delete its conda-meta/frozen.")


def _remove_journal(journal: Journal) -> None:
    """Remove a finished journal, and the prefix too if we made it and it is empty."""
    created = journal.created.exists()
    if not journal.is_open:
        with suppress(OSError):
            journal.created.unlink(missing_ok=True)
            journal.folder.rmdir()
            if created:
                journal.prefix.rmdir()


def undo_orphan(prefix: str) -> None:
    """Undo the change of a killed command. Runs in the watchdog, which has inherited its lock."""
    journal = Journal(Path(prefix))
    if journal.is_open:
        journal.undo()
    journal.tidy()
    journal.lock.unlink(missing_ok=True)
    _remove_journal(journal)


@contextmanager
def _watchdog(prefix: Path, lock: list[int]) -> Iterator[None]:
    """Run a watchdog that undoes the change if this process is killed. Windows has none."""
    if sys.platform == "win32":
        yield
        return
    read_end, write_end = os.pipe()
    # An installer that outlives us holds this end too, so the watchdog starts only after it.
    os.set_inheritable(write_end, True)
    with open(read_end, "rb") as pipe, open(write_end, "wb"):
        watchdog = subprocess.Popen(
            [sys.executable, "-c", _WATCHDOG, prefix.absolute()],
            stdin=pipe,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=lock,
            start_new_session=True,
        )
        try:
            yield
        finally:
            watchdog.kill()
            watchdog.wait()


@contextmanager
def _heartbeat(heartbeat: Path) -> Iterator[None]:
    """Keep touching the file. After a power cut, anything newer than it is the user's work."""
    stop = threading.Event()

    def beat() -> None:
        while not stop.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(heartbeat)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        stop.set()


@contextmanager
def _prefix_lock(prefix: Path, journal: Journal) -> Iterator[list[int]]:
    deadline = time.monotonic() + PATIENCE_SECONDS

    def waiting() -> None:
        if time.monotonic() > deadline:
            message = f"Another command is changing {prefix}."
            raise Refusal.of(Code.PREFIX_BUSY, message, "Wait until it ends, then run this one again.")

    is_new, was_ours = not prefix.exists(), False
    try:
        with locked(journal.lock, waiting) as lock:
            was_ours = True
            if is_new:
                journal.created.touch()
            try:
                yield lock
            finally:
                if not journal.is_open:
                    with uninterrupted():
                        journal.tidy()
    finally:
        if was_ours:
            _remove_journal(journal)


def recover(prefix: Path, *, creating: bool = False) -> list[Finding]:
    """Undo what a killed command left half done, and say so. Waits a little for one that still runs.

    A half-made environment has no old state to go back to, so it stays unless we are `creating` it anew.
    """
    journal = Journal(prefix)
    if not journal.folder.is_dir() or not os.access(prefix, os.W_OK):
        return []
    with _prefix_lock(prefix, journal):
        if not journal.is_open:
            return []
        if journal.is_first_install and not creating and (prefix / "conda-meta" / "history").exists():
            journal.finalise()
            return [note(f"The making of {prefix} had been cut off.", "`conda gpuenv update` finishes it.")]
        kept = journal.undo_later()
    message = f"An earlier change to {prefix} had been cut off, and is now undone."
    if kept:
        message += f" Files that may hold your later work were in the way, and are now in {kept}."
        return [
            warning(Code.FILES_OVERWRITTEN, message, "Take what you need from that folder, then delete it.")
        ]
    return [note(message)]


def _undo(journal: Journal, success: str) -> Finding:
    """Undo a failed change, and return a finding that says what it has left."""
    try:
        with uninterrupted():
            written = journal.undo() if journal.is_open else []
    except OSError as error:
        message = f"The change could not be undone, so the environment is half changed: {error}."
        return Finding(Code.INSTALL_FAILED, message, _ACCESS_HINT)
    if written:
        message = f"The change was undone, but for what was written into {', '.join(written)}."
        return warning(Code.FILES_OVERWRITTEN, message, "Check those files.")
    return note(success)


@contextmanager
def guarded(prefix: Path, *, adopting: bool = False, deferred: Iterable[Path] = ()) -> Iterator[Journal]:
    """Lock a prefix or virtualenv, made if need be, and put it back as it was if the block raises.

    With `adopting`, conda has only just made the prefix, and a failure removes it.
    The block must claim a path in a `deferred` folder before it writes there.
    """
    require_writable(prefix)
    journal = Journal(prefix)
    undone = f"No environment is left at {prefix}." if adopting else "Nothing was changed."
    with interruptible(), _prefix_lock(prefix, journal) as lock:
        if journal.is_open:
            message = f"Another change to {prefix} has just been cut off."
            raise Refusal.of(Code.PREFIX_BUSY, message, "Run this command again.")
        journal.tidy()
        with _watchdog(prefix, lock), _heartbeat(journal.heartbeat):
            try:
                with reporting_a_full_disk(f"changing {prefix}"):
                    if adopting:
                        journal.created.touch()
                    journal.begin(empty=adopting, deferred=deferred)
                    yield journal
                    journal.finalise()
            except Refusal as refusal:
                raise Refusal(*refusal.findings, _undo(journal, undone)) from refusal
            except OSError as error:
                cause = Finding(Code.INSTALL_FAILED, f"{prefix} cannot be changed: {error}.", _ACCESS_HINT)
                raise Refusal(cause, _undo(journal, undone)) from error
            except BaseException as error:
                if (result := _undo(journal, undone)).code is not Code.NOTE:
                    raise Refusal(Finding(Code.CANCELLED, "The change was stopped."), result) from error
                raise
