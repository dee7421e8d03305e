"""Running another program: always with a time limit, and stopping at once on a signal."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from conda_gpuenv.models.findings import Code, Refusal

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_LONGEST_OUTPUT = 1 << 26
# Inside a git hook, these would point every command at the user's own repository.
_OF_A_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


class Finished(subprocess.CompletedProcess[str]):
    def __init__(self, command: Sequence[str | Path], status: int, stdout: bytes, stderr: bytes) -> None:
        super().__init__(command, status, stdout.decode(errors="replace"), stderr.decode(errors="replace"))
        self.raw = stdout

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


class TimedOut(Refusal):
    output = ""  # what the program had printed by then


def run(
    command: Sequence[str | Path],
    *,
    seconds: float,
    environ: Mapping[str, str] | None = None,
    stdin: str = "",
    cwd: str | Path | None = None,
    merged: bool = False,
    detached: bool = False,
) -> Finished:
    """Raises TimedOut, or OSError if the program cannot be started. Its children are stopped with it.

    `merged` sends stderr to stdout. A `detached` program has no terminal, and leaves nothing running.
    """
    # Files, not pipes: a grandchild or a process that is stuck in a driver would hold a pipe open for ever.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(stdin.encode())
        given.seek(0)
        child = subprocess.Popen(
            command,
            env=environ,
            cwd=cwd,
            stdin=given,
            stdout=out,
            stderr=out if merged else err,
            start_new_session=detached,
            # The install journal learns through an inherited pipe that the program has ended.
            close_fds=detached or os.name != "posix",
        )
        with _stopping(child, detached):
            in_time = _wait(child, seconds)
        done = Finished(command, child.returncode, _end_of(out), _end_of(err))
    if not in_time:
        error = TimedOut.of(Code.RUN_FAILED, f"{Path(command[0]).name} did not end within {seconds:g} s.")
        error.output = done.output
        raise error
    return done


def git(
    *arguments: str | Path,
    seconds: float,
    cwd: str | Path | None = None,
    settings: Mapping[str, str] | None = None,
    local_urls: bool = True,
) -> Finished:
    """Run git without a prompt. `settings` go by environment, so they may hold a password."""
    environ = {name: value for name, value in os.environ.items() if name not in _OF_A_REPOSITORY}
    environ |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:" * local_urls + "git:http:https:ssh"}
    environ |= {"GIT_LFS_SKIP_SMUDGE": "1", "GIT_OPTIONAL_LOCKS": "0"}
    # The repository may be somebody else's, and its configuration must start no program.
    pairs = {"core.fsmonitor": "false", "log.showSignature": "false"}
    pairs |= {"http.lowSpeedLimit": "1", "http.lowSpeedTime": "60", **(settings or {})}  # for a silent server
    for number, (key, value) in enumerate(pairs.items(), int(environ.get("GIT_CONFIG_COUNT") or 0)):
        environ |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        environ["GIT_CONFIG_COUNT"] = str(number + 1)
    try:
        return run(["git", *arguments], seconds=seconds, environ=environ, cwd=cwd)
    except FileNotFoundError:
        raise Refusal.of(
            Code.SOURCE_UNREACHABLE, "git is not installed.", "Run `conda install git`."
        ) from None


def _wait(child: subprocess.Popen[bytes], seconds: float) -> bool:
    """In a thread, since Popen.wait with a limit polls, and so adds up to 50 ms to each run."""
    waiter, deadline = threading.Thread(target=child.wait, daemon=True), time.monotonic() + seconds
    waiter.start()
    while child.returncode is None and (left := deadline - time.monotonic()) > 0:
        waiter.join(min(left, 0.5))  # on Windows, Ctrl-C is seen only between waits
    return child.returncode is not None


@contextmanager
def _stopping(child: subprocess.Popen[bytes], detached: bool) -> Iterator[None]:
    """Stop the child when the block ends, or when a signal ends us without an exception."""

    def end(number: int, _: object) -> None:
        _kill(child, detached)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with ExitStack() as stack:
        stack.callback(_kill, child, detached)
        if threading.current_thread() is threading.main_thread():
            for number in _ENDING_SIGNALS:
                if signal.getsignal(number) is signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, end))
        yield


def _kill(child: subprocess.Popen[bytes], detached: bool) -> None:
    if sys.platform != "win32" and detached:
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
    if child.returncode is not None:
        return
    if sys.platform == "win32":
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(child.pid)], capture_output=True, timeout=5)
        child.kill()
    else:
        _kill_tree(child.pid)
    with suppress(subprocess.TimeoutExpired):  # one that is stuck in the driver cannot be killed
        child.wait(1)


def _kill_tree(pid: int) -> None:
    if sys.platform != "win32":
        with suppress(OSError):
            os.kill(pid, signal.SIGSTOP)  # so that it starts no more
            for listing in Path(f"/proc/{pid}/task").glob("*/children"):
                for each in listing.read_text().split():
                    _kill_tree(int(each))
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _end_of(stream: IO[bytes]) -> bytes:
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - _LONGEST_OUTPUT))
    return stream.read(_LONGEST_OUTPUT)
