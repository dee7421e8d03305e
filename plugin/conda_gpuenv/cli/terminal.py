"""Progress and the log on standard error, and questions to the user."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from conda_gpuenv.api import Progress, Settings
from conda_gpuenv.cli.output import console
from conda_gpuenv.models.findings import Code, Refusal, printable, redact


class Terminal(Progress):
    """Draws only while a step runs, so that a question can come between two."""

    def __init__(
        self, settings: Settings, *, json: bool = False, verbose: bool = False, has_packages: bool = False
    ) -> None:
        self.has_packages = has_packages  # a folder of them was given, so nothing is downloaded
        self.json, self.verbose, self.quiet, self.yes = json, verbose, settings.quiet, settings.always_yes
        self.shows_plans = not json and not (self.quiet and self.yes)  # never ask about a hidden plan
        self._suffix = ""

    def works_on(self, prefix: Path) -> None:
        if self.shows_plans:
            console().print(f"Environment: {printable(str(prefix))}", style="bold")

    @contextmanager
    def within(self, subject: str) -> Iterator[None]:
        self._suffix = f" ({subject})"
        try:
            yield
        finally:
            self._suffix = ""

    @contextmanager
    def step(self, description: str, total_bytes: int = 0) -> Iterator[Callable[[int], None]]:
        description += self._suffix
        if (self.quiet or self.json) and not self.verbose:
            yield lambda count: None
        elif self.verbose or not sys.stderr.isatty():
            print(f"{description}...", file=sys.stderr, flush=True)
            level = logging.DEBUG if self.verbose else logging.INFO
            with _log_to(lambda line: print(f"  {line}", file=sys.stderr, flush=True), level):
                yield lambda count: None
        else:
            from rich import progress

            columns = [
                progress.SpinnerColumn("line"),
                progress.TextColumn("{task.description}", markup=False),
            ]
            if total_bytes:
                columns += [progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()]
            columns.append(progress.TimeElapsedColumn())
            with progress.Progress(*columns, console=console(stderr=True), transient=True) as bars:
                task = bars.add_task(description, total=total_bytes or None)
                with _log_to(
                    lambda text: bars.update(task, description=f"{description}: {text}"), logging.INFO
                ):
                    yield lambda count: bars.advance(task, count)
            bars.console.print(f"{description}: done")

    def confirm(self, question: str, *, harmless: bool = False) -> bool:
        """True with --yes or on the user's word. With nobody to ask, only what is `harmless` goes on."""
        if self.yes:
            return True
        try:
            if not self.json:
                return input(f"{question} ([y]/n)? ").strip().lower() in ("", "y", "yes")
        except EOFError:
            print()
        if not harmless:
            raise Refusal.of(
                Code.CANCELLED, "Nobody could be asked, so nothing was changed.", "Add --yes to go on."
            )
        return True


@contextmanager
def _log_to(show: Callable[[str], object], level: int) -> Iterator[None]:
    """Pass each line of our log, without credentials, to `show`. Only -v shows a line twice."""
    seen: set[str] = set()

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            for line in redact(record.getMessage()).splitlines():
                if level == logging.DEBUG or line not in seen:
                    show(printable(line))
                seen.add(line)

    logger, handler = logging.getLogger("conda_gpuenv"), Handler()
    before = logger.level
    logger.setLevel(level)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before)
