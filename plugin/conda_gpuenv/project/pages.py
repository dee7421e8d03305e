"""Find the commands and the prose in a README, an install page, a script or a Dockerfile."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

_INSTALLING = re.compile(
    r"install|set.?up|requirement|prerequisite|pre-req|dependenc|environment|get(ting)?.started|quick.?start"
    r"|\benvs?\b|prepar|build|compil|安装|环境|依赖|配置|编译|快速开始|准备",
    re.I,
)
_OPTIONAL = re.compile(
    r"optional|additional|\bonly (?:for|if|needed)|if you(?! have ?n| do ?n)|\bin case\b"
    r"|\bto (?:use|enable)\b|\bfor develop|contribut|(?:build\w*|generat\w+) (?:the )?doc|troubleshoot"
    r"|\bfaq\b|\berrors?\b|可选|额外|如果|若|如需|常见问题",
    re.I,
)
_ELSEWHERE = re.compile(
    r"\b(?:mac(?:os)?|osx|apple|mps|rocm|amd|intel|xpu|npu|tpu|ascend|jetson|cpu|windows|docker|colab)\b|昇腾",
    re.I | re.ASCII,
)
_HERE = re.compile(r"linux|ubuntu|nvidia|cuda|\bgpu", re.I | re.ASCII)
_PROMPT = re.compile(r"^(?:[>\s]+|[$!%]\s*|\(\S+\)\S*\s*[$>#]\s|RUN\s+(?:--\S+\s+)*|[-*]\s+|\d+\.\s+)*")
_PROGRAM = re.compile(r"(?:sudo |[A-Z_]+=\S+ )*(?:python[\d.]*|pip3?|conda|mamba|uv|mim|apt(?:-get)?|cd) ")
_PREFIX = re.compile(r"sudo|env|time|nohup|exec|[A-Za-z_]\w*=.*")


@dataclass(frozen=True)
class Line:
    text: str
    file: str
    number: int
    is_code: bool
    heading: str = ""
    is_installing: bool = True  # it stands where the page says how to install
    is_optional: bool = False  # by the words around it
    is_elsewhere: bool = False  # for another platform or kind of card

    @property
    def source(self) -> str:
        return f"{self.file}:{self.number}"


def script_lines(text: str, file: str) -> Iterator[Line]:
    """A comment says what the commands after it are for."""
    lead = ""
    for number, line in _joined(text):
        if line.startswith("#") or not line:
            lead = line
        else:
            yield Line(line, file, number, True, "", True, *_doubts(f"{lead} {line.partition(' #')[2]}"))


def page_lines(text: str, file: str) -> Iterator[Line]:
    """Markdown or reStructuredText. A command in running text counts as optional."""
    headings: dict[int, str] = {}
    lead = comment = previous = ""
    is_fenced, is_install_page = False, "install" in file.lower()
    for number, line in _joined(text):
        line = re.sub(r"^(?:>\s*)+(?=[^>]|$)", "", line)
        if re.fullmatch(r"(?:[-*] |\d+\. )?(?:```+|~~~+)[^`]*|</?pre>", line):
            is_fenced, comment = not is_fenced, ""
            continue
        if not is_fenced and (heading := _heading(line, previous)):
            headings = {level: title for level, title in headings.items() if level < heading[0]}
            headings[heading[0]], lead = heading[1], ""
        elif line == "</details>":
            headings.pop(9, None)
        elif line.startswith("#") or not line:
            comment = line
        else:
            titles = list(headings.values())
            alone = None if is_fenced else re.fullmatch(r"`+([^`]+)`+\W?", _PROMPT.sub("", line))
            line = alone[1] if alone and _PROGRAM.match(alone[1]) else line
            is_code = is_fenced or bool(_PROGRAM.match(_PROMPT.sub("", line)))
            lead = lead if is_code else line
            # The first heading is the project's title, which may hold any word.
            around = [*titles[1:], lead, comment, *re.findall(r" [#(].*", line)] if is_code else titles[1:]
            optional, elsewhere = map(any, zip((False, False), *map(_doubts, around), strict=True))
            installing = is_install_page or len(titles) < 2 or any(map(_INSTALLING.search, titles))
            place = (titles[-1] if titles else "", installing)
            yield Line(line, file, number, is_code, *place, optional, elsewhere)
            for span in () if is_code else re.findall(r"`+([^`]+)`", line):
                is_aside = optional or any(_doubts(line)) or len(line) > len(span) + 80
                yield Line(span, file, number, True, *place, is_aside, elsewhere)
        previous = line


def _doubts(words: str) -> tuple[bool, bool]:
    words = re.sub(r"https?://\S+", "", words)
    return bool(_OPTIONAL.search(words)), bool(_ELSEWHERE.search(words) and not _HERE.search(words))


def _heading(line: str, previous: str) -> tuple[int, str] | None:
    if marked := re.match(r"(#{1,6})\s*(\S.*)|<h([1-6])\b(.*)", line):
        return len(marked[1] or "") or int(marked[3]), marked[2] or marked[4]
    if "<summary" in line:
        return 9, line
    if previous and re.fullmatch(r"={3,}|-{3,}", line):
        return 1 if line[0] == "=" else 2, previous
    return None


def _joined(text: str) -> Iterator[tuple[int, str]]:
    """Each line with those that continue it. A comment is never continued."""
    start, whole = 0, ""
    for number, line in enumerate(text.replace("\xa0", " ").replace("\u3000", " ").split("\n"), 1):
        line = line.strip()
        if whole and line.startswith("#"):
            continue
        start = start if whole else number
        if line.endswith("\\") and not re.search(r"(?:^|\s)#", line):
            whole += f"{line[:-1]} "
        else:
            yield start, whole + line
            whole = ""


def commands_in(line: str) -> Iterator[list[str]]:
    """The words of each command on a line, without prompts, `sudo` and variables."""
    line = re.sub(r"(?:^|\s)#.*", "", _PROMPT.sub("", line[:4000]))
    line = line.translate(str.maketrans("“”‘’", "\"\"''"))
    for part in re.split(r"""&&|\|\|?|[;；](?=(?:[^"']*["'][^"']*["'])*[^"']*$)""", line):
        try:
            words = shlex.split(part)
        except ValueError:
            continue
        while words and _PREFIX.fullmatch(words[0]):
            del words[0]
        if words:
            yield words
