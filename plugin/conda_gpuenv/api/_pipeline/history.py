"""The steps that `undo` takes back. Each is a file in the environment, in format 1.

A step holds the environment's own files as they were, and for each of the user's files the splices that turn
the new text into the old. The whole old text is not kept: a spec may hold a password.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from conda_gpuenv.credentials import redact
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.prefix.origin import INSTALLED, LOCK_COPY, ORIGIN_PATH, SPEC_COPY, UPGRADED, read_origin
from conda_gpuenv.spec.editors.text import exact_codec
from conda_gpuenv.storage import refuse_newer_format

FORMAT = 1
OWN_FILES = (ORIGIN_PATH, SPEC_COPY, LOCK_COPY, INSTALLED, UPGRADED)
_FOLDER = ORIGIN_PATH.with_name("undo")
_MAX_STEPS = 20
_MAX_WORDS = 5000  # in a longer file, which is a lock, the splices are of whole lines

Files = dict[Path, bytes | None]  # None removes the file


@dataclass(frozen=True)
class FileEdit:
    path: Path
    old: bytes
    new: bytes


class _Reversal(BaseModel):
    model_config = ConfigDict(defer_build=True)

    sha256: str  # of the file that the step wrote
    splices: list[tuple[int, int, str]]
    lacks_secret: bool = False

    @classmethod
    def of(cls, edit: FileEdit) -> _Reversal:
        reversal = cls(sha256=_sha256(edit.new), splices=_splices(edit))
        reversal.lacks_secret = reversal.applied_to(edit.new) != edit.old
        return reversal

    def applied_to(self, content: bytes) -> bytes:
        text = content.decode(*(codec := exact_codec(content)))
        for start, end, old in reversed(self.splices):
            text = text[:start] + old + text[end:]
        return text.encode(*codec)


class Step(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format: int
    verb: str
    own: dict[str, str]  # by the file's name
    users: dict[str, _Reversal]  # by its path
    copy_sha256: str = ""  # of the environment's copy of the spec, as the step left it
    by_hand: dict[str, list[str]] = {}  # by manager, what the user had installed outside the spec

    def own_files(self, prefix: Path) -> Files:
        return {
            prefix / file: self.own[file.name].encode() if file.name in self.own else None
            for file in OWN_FILES
        }

    def file_edits(self) -> list[FileEdit]:
        """Refuses if one of the files is no longer as the step left it."""
        edits = []
        for name, reversal in self.users.items():
            path = Path(name)
            content = path.read_bytes() if path.is_file() else b""
            if _sha256(content) != reversal.sha256:
                raise self._has_changed(path)
            edits.append(FileEdit(path, content, reversal.applied_to(content)))
        return edits

    def require_unedited_copy(self, prefix: Path) -> None:
        """Where the environment's copy is its spec, the user edits that too."""
        copy, origin = prefix / SPEC_COPY, read_origin(prefix)
        is_spec = origin and origin.spec_in(prefix) == copy and copy.is_file()
        if is_spec and self.copy_sha256 not in ("", _sha256(copy.read_bytes())):
            raise self._has_changed(copy)

    def _has_changed(self, path: Path) -> Refusal:
        message = f"{path} has changed since the last {self.verb}, and that work would be lost."
        return Refusal.of(Code.INVALID_FILE, message, "Take it back with `add`, `remove` or `update`.")


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _steps(prefix: Path) -> list[Path]:
    return sorted((prefix / _FOLDER).glob("[0-9]" * 6 + ".json"))


def forgetting(prefix: Path) -> Files:
    """For a change that cannot be taken back, and so bars the way to the earlier ones."""
    return dict.fromkeys([*_steps(prefix), prefix / INSTALLED])


def recording(
    prefix: Path, verb: str, edits: Sequence[FileEdit], written: Files, by_hand: dict[str, list[str]]
) -> Files:
    """The files that record a step that is about to be made, if the present plan is known.

    `written` are those of the environment's own files that it changes.
    """
    steps = _steps(prefix)
    if not (prefix / INSTALLED).is_file():
        return dict.fromkeys(steps)
    present = [prefix / file for file in OWN_FILES if (prefix / file).is_file()]
    own = {path.name: path.read_bytes().decode(errors="replace") for path in present}
    users = {
        str(edit.path): _Reversal.of(edit)
        for edit in edits
        if edit.old != edit.new and edit.path not in map(Path.resolve, present)
    }
    copy = prefix / SPEC_COPY
    left = next((edit.new for edit in edits if edit.path == copy.resolve()), written.get(copy))
    left = copy.read_bytes() if left is None and copy in present else left
    sha256 = "" if left is None else _sha256(left)
    step = Step(format=FORMAT, verb=verb, own=own, users=users, copy_sha256=sha256, by_hand=by_hand)
    path = prefix / _FOLDER / f"{int(steps[-1].stem) + 1 if steps else 1:06}.json"
    return {**dict.fromkeys(steps[: 1 - _MAX_STEPS]), path: _stored(step)}


def extending(prefix: Path, edits: Sequence[FileEdit]) -> Files:
    """The last step, so that it also takes back these further edits of the files that it wrote."""
    if not (edits and _steps(prefix)):
        return {}
    path, step = last_step(prefix)
    for edit in edits:
        earlier = step.users.get(str(edit.path))
        old = earlier.applied_to(edit.old) if earlier else edit.old
        step.users[str(edit.path)] = _Reversal.of(FileEdit(edit.path, old, edit.new))
    return {path: _stored(step)}


def _stored(step: Step) -> bytes:
    """Slashes are escaped for the sake of clones, as in the origin."""
    return json.dumps(step.model_dump()).replace("/", r"\/").encode()


def _splices(edit: FileEdit) -> list[tuple[int, int, str]]:
    codec = exact_codec(edit.new)
    texts = edit.new.decode(*codec), edit.old.decode(*codec)
    new, old = (re.findall(r"""[^\s"']+|.""", text, re.S) for text in texts)  # a URL is one word
    if len(new) > _MAX_WORDS:
        new, old = (text.splitlines(keepends=True) for text in texts)
    starts = [0, *accumulate(map(len, new))]
    return [
        (starts[first], starts[last], redact("".join(old[since:until])))
        for action, first, last, since, until in SequenceMatcher(None, new, old).get_opcodes()
        if action != "equal"
    ]


def last_step(prefix: Path) -> tuple[Path, Step]:
    if not (steps := _steps(prefix)):
        hint = f"`undo` takes back the last {_MAX_STEPS} of `add`, `remove` and `update`, one at a time."
        raise Refusal.of(Code.INVALID_PREFIX, f"{prefix} has no change to undo.", hint)
    try:
        document = json.loads(steps[-1].read_bytes())
        refuse_newer_format(document, FORMAT, steps[-1])
        return steps[-1], Step.model_validate(document)
    except (ValueError, RecursionError):
        raise Refusal.of(
            Code.INVALID_FILE, f"{steps[-1]} is damaged.", f"Delete {steps[-1].parent}."
        ) from None
