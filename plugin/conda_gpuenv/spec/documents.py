"""Read a user's file as text, and parse TOML, within fixed limits."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.spec.problems import invalid, quoted
from conda_gpuenv.storage import tomllib
from conda_gpuenv.text import decode as decode_bytes

MAX_BYTES = 2 << 20
MAX_NESTING = 32

# tomllib takes quadratic time over the parts of one dotted key.
_DEEP_KEY = re.compile(
    rf"""(?:^|[{{,])[ \t\[]{{0,99}}(?:(?:[\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*\.[ \t]*){{{MAX_NESTING}}}""", re.M
)


def decode(content: bytes, where: object) -> str:
    """Return a file's text with \\n line ends. Raises Refusal if it is too large or is not text.

    Bytes of a legacy encoding become U+FFFD, which is harmless in a comment and refused in a value.
    """
    if len(content) > MAX_BYTES:
        raise invalid(where, f"it is larger than {MAX_BYTES >> 20} MiB", "Check that this is the right file.")
    text = decode_bytes(content).rstrip("\x1a")  # DOS's end-of-file mark
    if "\0" in text:
        raise invalid(where, "it is not a text file", "Check that this is the right file.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


_read: ContextVar[list[Path]] = ContextVar("read")


@contextmanager
def files_read() -> Iterator[list[Path]]:
    """Yield a list that gains each of the user's files as it is read."""
    token = _read.set([])
    try:
        yield _read.get()
    finally:
        _read.reset(token)


def read_text(path: Path) -> str:
    _read.get([]).append(path)
    try:
        with path.open("rb") as stream:
            return decode(stream.read(MAX_BYTES + 1), path)
    except OSError as error:
        problem = f"it cannot be read ({error.strerror})"
        raise invalid(path, problem, "Check the path. `conda gpuenv init` starts a spec.") from None


def is_yaml(text: str, path: Path) -> bool:
    """Tell YAML from TOML by the file's suffix or, with an unknown suffix, by its first key."""
    if path.suffix.lower() in (".toml", ".yml", ".yaml"):
        return path.suffix.lower() != ".toml"
    return bool(re.match(r"(?:[ \t]*(?:#.*)?\n)*(?:---|[\w-]+:\s)", text))


def too_deep(where: object) -> Refusal:
    return invalid(where, f"it is nested more than {MAX_NESTING} levels deep", "A spec needs four at most.")


def syntax_error(where: object, text: str, line: int | None, problem: str, cure: str) -> Refusal:
    """Return a refusal that quotes the line. A common slip in it gets its own cure."""
    lines = text.split("\n")
    if line is None or line > len(lines):
        return invalid(where, problem, cure)
    if line > 1 and re.search(r"^[ -]*[\w-]+(?::[\xa0\u3000]|：)", lines[line - 2]):
        line -= 1  # YAML takes such a key for text, and fails on the line after it
    if text.lstrip().startswith("<"):
        cure = "This is a web page. Use the address of the raw file."
    elif lines[line - 1].startswith("```"):
        cure = "Remove the Markdown fence around the text."
    elif re.search("[“”‘’：，＝\xa0\u200b\u3000]", lines[line - 1]):
        cure = "The line holds a typographic quote, space or punctuation mark: type the plain one."
    return invalid(f"{where}, line {line}", f"{problem}, in {quoted(lines[line - 1].strip(' '))}", cure)


def parse_toml(text: str, where: object) -> dict[str, Any]:
    """Parse TOML. A number with a dot stays text, so that `python = 3.10` never becomes 3.1."""
    if _DEEP_KEY.search(text):
        raise too_deep(where)
    try:
        return tomllib.loads(text, parse_float=str)
    except RecursionError:
        raise too_deep(where) from None
    except ValueError as error:
        reason, _, place = str(error).partition(" (at ")
        line = re.match(r"line (\d+)", place)
        cure = "Give each key once, and put text and versions in quotes: 'single' ones if they hold a \\."
        problem = f"this is not valid TOML ({reason})"
        raise syntax_error(where, text, int(line[1]) if line else None, problem, cure) from None
