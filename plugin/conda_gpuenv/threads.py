"""Several waits or jobs at once, in threads that a signal need not wait for."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MAX_THREADS = 16


def in_threads(
    function: Callable[[_Item], _Result], items: Iterable[_Item], most: int = _MAX_THREADS
) -> list[_Result]:
    items = list(items)
    if len(items) < 2:
        return list(map(function, items))
    # Slow to import. An executor would join its threads, even on Ctrl-C.
    from multiprocessing.pool import ThreadPool

    with ThreadPool(min(len(items), most)) as pool:
        return list(pool.imap(function, items))
