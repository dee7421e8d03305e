"""Find the imports in Python source. A pattern does it: parsing is far slower, and fails on old code."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

_IMPORT = re.compile(
    r"\n([ \t]*)(?:from[ \t]+([\w.]+)[ \t]+import[ \t]*(\([^)]*\)|(?:[^\n#;\\]|\\\n)+)"
    r"|import[ \t]+([\w., \t]+)(?:;[ \t]*((?:from|import)[^\n#]*)|(?=[\n#;])))"
)
_GIVES_UP = re.compile(r"\b(?:raise|exit)\b")


class Need(IntEnum):
    GUARDED = 0  # its failure is caught
    SOMETIMES = 1  # under a condition
    WHEN_CALLED = 2
    ALWAYS = 3


class Import(NamedTuple):
    module: str  # with its leading dots
    names: tuple[str, ...]
    need: Need
    line: int
    fallback: str = ""  # the module that is imported if this one is missing


def imports_in(source: str) -> Iterator[Import]:
    text = f"\n{source}\n"
    seen = line = doubles = singles = 0
    for found in _IMPORT.finditer(text):
        start = found.start() + 1
        line += text.count("\n", seen, start)
        doubles += text.count('"""', seen, start)
        singles += text.count("'''", seen, start)
        seen = start
        indent, module, names, modules, more = found.groups()
        if doubles % 2 or singles % 2:
            continue
        need, fallback = _need(text, start, len(indent)) if indent else (Need.ALWAYS, "")
        if module:
            yield Import(module, _names(names), need, line, fallback)
        else:
            yield from (Import(name, (), need, line, fallback) for name in _names(modules))
            yield from (each._replace(need=need, line=line) for each in (imports_in(more) if more else ()))


def _names(listed: str) -> tuple[str, ...]:
    if listed.isidentifier():
        return (listed,)
    return tuple(re.findall(r"(?:^|,)[\s(\\]*([\w.]+)", re.sub("#.*", "", listed)))


def _need(text: str, start: int, indent: int) -> tuple[Need, str]:
    """Go up through the blocks around the import."""
    need, end = Need.ALWAYS, start - 1
    while indent and end > 0:
        begin = text.rfind("\n", 0, end) + 1
        line, end = text[begin:end], begin - 1
        opener = line.lstrip()
        if not opener or opener[0] in "#)" or len(line) - len(opener) >= indent:
            continue
        indent = len(line) - len(opener)
        if opener.startswith("try"):
            handler = re.compile(rf"\n[ \t]{{{indent}}}except.*((?:\n(?:[ \t]{{{indent + 1}}}.*)?)*)").search(
                text, start
            )
            if handler and not _GIVES_UP.search(handler[0]):
                other = next(imports_in(re.sub(r"\n\s+", "\n", handler[1])), None)
                return Need.GUARDED, other.module if other and not indent else ""
        elif opener.startswith("except") or "TYPE_CHECKING" in opener:
            return Need.GUARDED, ""
        elif opener.startswith(("def ", "async ")) or "__main__" in opener:
            need = min(need, Need.WHEN_CALLED)
        elif not opener.startswith("class "):
            need = min(need, Need.SOMETIMES)
    return need, ""
