"""A user's file as text to edit. It keeps its encoding, its marks and its line ends."""

from __future__ import annotations

import codecs
import re
from collections import Counter
from difflib import SequenceMatcher

from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.spec.problems import invalid
from conda_gpuenv.text import detect_encoding

_MARKS = {
    codecs.BOM_UTF32_LE: "utf_32_le",  # before UTF-16's, with which it starts
    codecs.BOM_UTF32_BE: "utf_32_be",
    codecs.BOM_UTF16_LE: "utf_16_le",
    codecs.BOM_UTF16_BE: "utf_16_be",
}
_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n)")


def exact_codec(content: bytes) -> tuple[str, str]:
    """The encoding and the error handler with which `content` survives being decoded and encoded."""
    marked = (encoding for mark, encoding in _MARKS.items() if content.startswith(mark))
    encoding = next(marked, None) or detect_encoding(content)
    # Comments in a legacy encoding pass through as they are.
    return encoding, "surrogateescape" if encoding == "utf_8" else "surrogatepass"


def not_editable(where: object, reason: object) -> Refusal:
    return invalid(
        where, f"it cannot be edited ({reason})", "Change it by hand, then run `conda gpuenv update`."
    )


class EditableText:
    def __init__(self, content: bytes, where: object) -> None:
        self._codec = exact_codec(content)
        try:
            text = content.decode(*self._codec)
        except UnicodeError as error:
            raise not_editable(where, error) from None
        self._start, body, self._end = re.findall(r"\A(\ufeff*)(.*?)(\x1a*)\Z", text, re.S)[0]
        ends = Counter(end for _, end in _LINE.findall(body))
        self._newline = ends.most_common(1)[0][0] if ends else "\n"
        self._is_unended = bool(body) and not body.endswith(("\r", "\n"))
        self._lines = _LINE.findall(body + self._newline if self._is_unended else body)
        self.text = "".join(f"{line}\n" for line, _ in self._lines)  # with plain line ends

    def encoded(self, text: str) -> bytes:
        """The edited file. Each line that stays has its own line end, and a new one the commonest."""
        lines = text.removesuffix("\n").split("\n") if text else []
        ends = [self._newline] * len(lines)
        matcher = SequenceMatcher(None, [line for line, _ in self._lines], lines, autojunk=False)
        for old, new, count in matcher.get_matching_blocks():
            ends[new : new + count] = [end for _, end in self._lines[old : old + count]]
        if self._is_unended and ends:
            ends[-1] = ""
        body = "".join(line + end for line, end in zip(lines, ends, strict=True))
        return f"{self._start}{body}{self._end}".encode(*self._codec)
