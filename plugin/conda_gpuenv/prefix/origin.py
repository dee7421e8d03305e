"""What an environment was made from. It lies beside the record, with a copy of that file.

Format 1 is released: no key may change its name or meaning.
"""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conda_gpuenv.models.findings import Code, Refusal, printable
from conda_gpuenv.models.spec import ReadOptions
from conda_gpuenv.storage import refuse_newer_format

FORMAT = 1
ORIGIN_PATH = Path("etc", "gpuenv", "origin.json")
SPEC_COPY = ORIGIN_PATH.with_name("spec.toml")
LOCK_COPY = ORIGIN_PATH.with_name("spec.lock")  # only where the lock's spec is unknown
INSTALLED = ORIGIN_PATH.with_name("installed.lock")  # the plan that was last installed
UPGRADED = ORIGIN_PATH.with_name("upgraded")  # the hashes of the locks that an upgrade has left behind
_NO_FLAGS = ReadOptions()


@dataclass(frozen=True)
class Origin:
    file: Path | None = None  # the spec; None if the environment has only its own copy, or only a lock
    lock: Path | None = None  # that the environment follows
    recipe: str | None = None  # that the copy was made from; only for messages
    options: ReadOptions = _NO_FLAGS  # that the file was read with

    def spec_in(self, prefix: Path) -> Path | None:
        """The spec to use now: the file while it is there, else the copy. None if only a lock is known."""
        if self.file and os.path.exists(self.file):
            return self.file
        return None if self.lock and not self.file else prefix / SPEC_COPY


def origin_text(origin: Origin, prefix: Path) -> str:
    def stored(path: Path | None) -> str | None:
        return str(path.relative_to(prefix) if path.is_relative_to(prefix) else path) if path else None

    document = {
        "format": FORMAT,
        "file": stored(origin.file),
        "lock": stored(origin.lock),
        "recipe": origin.recipe,
        "options": origin.options.to_json(),
    }
    # A clone gets the old prefix replaced wherever it stands, also in /work/ocr.toml beside /work/ocr.
    return json.dumps(document, indent=2).replace("/", r"\/") + "\n"


def safe_in_a_clone(toml: str, prefix: Path) -> str:
    """Escape the paths that only start like `prefix`, which `conda create --clone` would rewrite too."""
    return re.sub(rf'/(?={re.escape(str(prefix)[1:])}[^/"])', r"\\u002f", toml)


def read_origin(prefix: Path) -> Origin | None:
    """Return the origin, or None if the environment has none. Raises Refusal for a damaged one."""
    path = prefix / ORIGIN_PATH
    if not path.is_file():
        return None
    try:
        return _load(json.loads(path.read_bytes()), path, prefix)
    except (OSError, ValueError, RecursionError) as error:
        hint = "Run `conda gpuenv update` once with -f and the environment's spec, which writes it again."
        raise Refusal.of(Code.INVALID_FILE, f"{path} is damaged: {printable(str(error))}.", hint) from error


def _load(data: Any, path: Path, prefix: Path) -> Origin:
    refuse_newer_format(data, FORMAT, path)
    match data:
        case {
            "format": 1,
            "file": str() | None as file,
            "lock": str() | None as lock,
            "recipe": str() | None as recipe,
            "options": dict(options),
        }:
            flags = ReadOptions.from_json(options)
            return Origin(prefix / file if file else None, prefix / lock if lock else None, recipe, flags)
    raise ValueError("a key is missing, or holds the wrong kind of value")
