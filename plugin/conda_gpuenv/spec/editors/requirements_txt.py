"""Change the lines of a requirements file."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.spec.editors.base import Editor, framework_as_line
from conda_gpuenv.spec.editors.text import not_editable
from conda_gpuenv.spec.entries import Entry
from conda_gpuenv.spec.merging import PIP, PYTHON
from conda_gpuenv.spec.problems import BadValue, quoted
from conda_gpuenv.spec.requirements import with_short_editable

# One line with those that continue it. A comment ends it, even one that ends in a backslash.
_LINE = re.compile(r"(?m)^[ \t]*(?P<text>(?:\\\n|(?<=\S)#|[^#\n])*?)[ \t]*(?:(?<!\S)#.*)?\n")


def pip_entry(line: str) -> Entry | None:
    """The requirement on a line of pip's, without its options. None if it has none."""
    line = with_short_editable(line.strip())
    if line and (line.startswith("-e ") or not line.startswith("-")):
        with suppress(BadValue):
            return Entry.item(PIP, re.split(r"\s+--", line)[0])
    return None


class RequirementsEditor(Editor):
    lists_conda = False

    def entries(self) -> list[Entry]:
        return [entry for entry, _ in self._places()]

    def native(self, entry: Entry) -> Entry:
        if (entry := framework_as_line(entry)).key == PIP:
            return entry
        hint = "`conda gpuenv init --from` turns it into a spec, which can hold anything."
        if entry.key == PYTHON:
            hint = "Choose it with `conda gpuenv update --python VERSION`."
        message = f"{self._where} lists only pip's packages, and {quoted(str(entry))} is none."
        raise Refusal.of(Code.INVALID_FILE, message, hint)

    def add(self, entry: Entry) -> None:
        self._refuse_hashes()
        self._text += f"{entry.value}\n"

    def change(self, old: Entry, new: Entry) -> None:
        self._refuse_hashes()
        start, end = self._place(old).span("text")
        options = re.search(r"\s+--.*|$", self._text[start:end], re.S)
        self._text = self._text[:start] + new.value + (options[0] if options else "") + self._text[end:]

    def remove(self, entry: Entry) -> None:
        start, end = self._place(entry).span()
        self._text = self._text[:start] + self._text[end:]

    def _refuse_hashes(self) -> None:
        if any("--hash" in line["text"] for _, line in self._places()):
            raise not_editable(self._where, "pip wants a hash on every line once one has it")

    def _place(self, wanted: Entry) -> re.Match[str]:
        return next(line for entry, line in self._places() if entry == wanted)

    def _places(self) -> Iterator[tuple[Entry, re.Match[str]]]:
        for line in _LINE.finditer(self._text):
            if entry := pip_entry(line["text"].replace("\\\n", "")):
                yield entry, line
