"""How long work reports its steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


class Progress:
    """Shows nothing. The command line has one that draws bars."""

    def works_on(self, prefix: Path) -> None:
        """Called first, with the environment that is to be made or changed."""

    @contextmanager
    def within(self, subject: str) -> Iterator[None]:
        """The steps inside are those of `subject`, such as one extra of a project."""
        yield

    @contextmanager
    def step(self, description: str, total_bytes: int = 0) -> Iterator[Callable[[int], None]]:
        """Gives a function, for any thread, that takes the bytes done since its last call."""
        yield lambda count: None


SILENT = Progress()
