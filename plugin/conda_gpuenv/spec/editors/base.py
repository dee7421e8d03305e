"""What every editor does, and how a file without a `frameworks` key names a framework."""

from __future__ import annotations

from abc import ABC, abstractmethod

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.spec.editors.text import EditableText
from conda_gpuenv.spec.entries import Entry
from conda_gpuenv.spec.merging import FRAMEWORKS, PIP
from conda_gpuenv.spec.ranges import specifier


class Editor(ABC):
    """Edits the bytes of a valid file."""

    lists_conda = True  # whether a plain name may become a conda package

    def __init__(self, content: bytes, where: object) -> None:
        self._file, self._where = EditableText(content, where), where
        self._text = self._file.text

    def content(self) -> bytes:
        return self._file.encoded(self._text)

    @abstractmethod
    def entries(self) -> list[Entry]:
        """What the file itself asks for, without its recipes and the files that it includes."""

    def native(self, entry: Entry) -> Entry:
        """The entry in the form in which this kind of file holds it. Refuses one that it cannot hold."""
        return entry

    @abstractmethod
    def add(self, entry: Entry) -> None: ...

    @abstractmethod
    def change(self, old: Entry, new: Entry) -> None:
        """Put `new`, which has the same key, where `old` stands."""

    @abstractmethod
    def remove(self, entry: Entry) -> None: ...


def framework_as_line(entry: Entry) -> Entry:
    """A framework as the pip requirement for its GPU build. Any other entry stays as it is."""
    if entry.key != FRAMEWORKS:
        return entry
    framework = frameworks()[entry.name]
    names = (wheel.name for wheel in framework.wheels if not (wheel.cuda or wheel.on_request))
    return Entry.item(PIP, next(names, framework.name) + specifier(entry.value))
