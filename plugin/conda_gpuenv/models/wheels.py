"""What a wheel's file name says."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version


class WheelName(NamedTuple):
    name: str  # normalised
    version: Version
    tags: frozenset[Tag]


@cache
def parse_wheel_name(filename: str) -> WheelName | None:
    """None for any other file, and for the old wheels on indexes that no installer takes."""
    # Old tools wrote the + of a local version as _.
    mended = re.sub(r"^([^-]+-[^-+_]+)_(?=[^-+]*-)", r"\1+", filename)
    try:
        name, version, _, tags = parse_wheel_filename(mended)
    except ValueError:
        return None
    return WheelName(name, version, tags)


def wheel_at(location: str) -> WheelName | None:
    """The wheel that a URL or a path ends in."""
    path = re.sub(r"(?<=\.whl)[?#].*", "", location.strip())
    return parse_wheel_name(re.split(r"[/\\\s@]", unquote(path))[-1])
