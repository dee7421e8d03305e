"""Add what the instructions install, and the versions that they state, where the files say nothing."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from conda_gpuenv.catalog.classify import cuda_in
from conda_gpuenv.catalog.frameworks import framework_named, frameworks
from conda_gpuenv.models.findings import note, redact
from conda_gpuenv.models.versions import numbers, series
from conda_gpuenv.project.instructions import Instructions, Step
from conda_gpuenv.project.known_modules import holders_of, system_packages
from conda_gpuenv.project.outline import CONSTRAINTS, Named, Outline, distribution_of, range_of, read_line
from conda_gpuenv.project.pages import Line
from conda_gpuenv.spec import ranges
from conda_gpuenv.spec.gpu_lines import GpuLine, vendor_index
from conda_gpuenv.spec.merging import CONDA, PIP, Key
from conda_gpuenv.spec.problems import BadValue

# They install or check the project, and its code needs none of them.
_TOOLS = re.compile(
    r"pip|wheel|setuptools|uv|poetry|pdm|conda|mamba|openmim|virtualenv|python|anaconda|pre-commit|pytest.*|black"
    r"|sphinx.*|mkdocs.*"
    r"|cmake|flake8|ruff|isort|twine|build|jupyter.*|notebook|ipykernel|mkl.*|cpuonly|git|gcc.*|gxx.*|nvidia-pyindex"
)
# After a name: an operator, a version, and words that make it a lower bound.
_VERSION = (
    r"[\s`*_:：(（\[]*(?:version|版本)?[\s`*]*(>=|≥|==|=|>)?\s*v?(\d+\.\d+(?:\.\d+)?)"
    r"(\+(?!c)|[\s`*)]*(?:or|and) (?:\w+er|above)|\s*[及或]?以上|\s*[~-]\s*\d)?"
)
_BULLET = re.compile(r"[-*+] +`?([A-Za-z][\w.-]*) *((?:[<>=]=|[<>]) *\d[\w.]*)?`?")
_LISTING = re.compile(r"require|depend|prerequisite|依赖|环境", re.I)
_STATING = re.compile(
    r"requi|depend|install|set.?up|\benv|prepar|get.{0,5}started|instruction|依赖|环境|安装|配置|准备", re.I
)


def host_of(text: str) -> str | None:
    """None where the text holds no URL, and empty for one on this machine."""
    found = re.search(r"\w+://[^\s;]+|\w+@([\w.-]+):", text)
    with suppress(ValueError):
        return (found[1] or urlsplit(found[0]).hostname or "") if found else None
    return "?"


def add_stated(
    outline: Outline, instructions: Instructions, own: Collection[str], hosts: Collection[str]
) -> None:
    """`own` are the names of the project's packages, and `hosts` those that it is known to use."""
    unused: dict[str, str] = {}
    taken = {step.line for step in stated_frameworks(instructions).values()}
    offers = {
        s.line
        for s in instructions.of("pip", "conda")
        if (r := read_line(_key(s), s.value)) and r.info.framework
    }
    for step in instructions.of("pip", "conda"):
        key, name = _key(step), distribution_of(step.value)
        line, source = read_line(key, step.value), step.line.source
        name = line.name if line else name
        if not name or name in own or _TOOLS.fullmatch(name):
            continue
        if line and (line.info.framework or line.info.is_nvidia):  # the card decides among their builds
            if "nvcc" in line.info.components and step.is_firm:
                add_component(outline, "nvcc", f"The instructions install {step.value}.", source)
        elif line and line.info.companion_of and step.line in offers - taken:
            continue
        elif host_of(step.value) not in (None, *hosts):
            if step.is_firm and not outline.has(name):
                unused[step.value] = source
        elif step.is_firm and not _is_supplied_otherwise(outline, name):
            key, text = _as_requirement(key, step.value, line)
            outline.add(key, text, f"The instructions install {redact(step.value)}.", source)
        elif key == PIP:
            outline.named.setdefault(name, Named(_as_requirement(key, step.value, line)[1], source))
    for step in instructions.of("index"):
        is_usual = vendor_index(step.value) or re.search(
            r"torch|paddle|jax|nvidia|conda-forge|defaults|anaconda", step.value, re.I
        )
        if step.is_firm and not is_usual and host_of(step.value) not in hosts:
            unused[step.value] = step.line.source
    if unused:
        places = ", ".join(f"{redact(what)} ({source})" for what, source in unused.items())
        hint = "Add a requirement with --with, a channel with -c, or an index in pip's configuration."
        outline.findings.append(
            note(f"Only the instructions name these sources, so they are not used: {places}.", hint)
        )
    _add_system_packages(outline, instructions)
    _add_bullets(outline, instructions)
    _note_quoted_pins(outline, instructions)
    _limit_python(outline, instructions)


def _key(step: Step) -> Key:
    return PIP if step.kind == "pip" else CONDA


def _is_supplied_otherwise(outline: Outline, name: str) -> bool:
    """As opencv-python is by opencv-python-headless, or one build of a GPU package by another."""
    line = read_line(PIP, name)
    module = line.info.package.modules[0] if line and line.info.package else "cv2" if "opencv" in name else ""
    return any(outline.has(other) for other in holders_of(module) if other != name)


def _as_requirement(key: Key, text: str, line: GpuLine | None) -> tuple[Key, str]:
    """A GPU package goes without its build tag or channel: the plan picks the build that fits the card."""
    if line and line.info.package and not line.location:
        with suppress(BadValue):
            return PIP, line.name.replace("pytorch-", "torch-") + ranges.specifier(range_of(line))
    return key, text.rpartition("::")[2] if key == CONDA else text


def add_component(outline: Outline, name: str, reason: str, source: str) -> None:
    if name not in outline.tables().get("cuda", {}).get("components", ()):
        outline.set(("cuda", "components"), name)
        outline.infer(name, reason, source)


def _add_system_packages(outline: Outline, instructions: Instructions) -> None:
    others = {}
    for step in instructions.of("apt"):
        if step.is_firm and "ockerfile" not in step.line.file:
            for name in system_packages(step.value):
                outline.add(
                    CONDA, name, f"The instructions install the system's {step.value}.", step.line.source
                )
            if not system_packages(step.value):
                others[step.value] = step.line.source
    if others:
        message = f"{min(others.values())} also installs these system packages: {', '.join(others)}."
        outline.findings.append(note(message, "Install them yourself if the project misses them."))


def _add_bullets(outline: Outline, instructions: Instructions) -> None:
    """A list under a heading such as "Requirements". Only a well-known package in it is sure to be one."""
    is_all_there_is = not any(outline.has(name) for name in outline.listed)
    for line in instructions.lines:
        found = _BULLET.fullmatch(line.text) if _LISTING.search(line.heading) else None
        parsed = read_line(PIP, found[1] + (found[2] or "")) if found else None
        if (
            not found
            or not parsed
            or parsed.info.framework
            or parsed.info.is_nvidia
            or _TOOLS.fullmatch(parsed.name)
        ):
            continue
        text = parsed.name + parsed.version
        if (
            is_all_there_is
            and not line.is_optional
            and parsed.name in holders_of(parsed.name.replace("-", "_"))
        ):
            outline.add(PIP, text, "The instructions list it.", line.source)
        else:
            outline.named.setdefault(parsed.name, Named(text, line.source))


def _note_quoted_pins(outline: Outline, instructions: Instructions) -> None:
    """One in a sentence counts if the code imports its package, and nothing else says which version."""
    for line in (line for line in instructions.lines if not (line.is_code or line.is_elsewhere)):
        for text in re.findall(r"`([\w.-]+==\d[\w.]*)`", line.text):
            if (parsed := read_line(PIP, text)) and not (parsed.info.framework or parsed.info.is_nvidia):
                outline.named.setdefault(parsed.name, Named(text, line.source))


def _limit_python(outline: Outline, instructions: Instructions) -> None:
    def stated() -> Iterator[tuple[str, Line]]:
        lines = [line for line in instructions.lines if not line.is_elsewhere]
        for line in lines:
            if line.is_code and (
                found := re.search(r"(?:create|install|venv)\b.*\bpython(?:==?| )(3\.\d+)", line.text)
            ):
                yield found[1], line
        yield from _in_prose("python", lines)
        for line in lines:
            if found := re.match(r"FROM\s+\S*python:(3\.\d+)", line.text):
                yield found[1], line

    for wanted, line in stated():
        wanted = re.sub(r"^(3\.\d+)\.\d+$", r"\1", wanted)
        if re.match(r"\W*3\.", wanted):
            outline.limit_python(wanted, f"The instructions name Python {wanted}.", line.source)
            return


def _in_prose(name: str, lines: list[Line]) -> Iterator[tuple[str, Line]]:
    pattern = re.compile(rf"(?<![a-z_/-])(?:{name})(?:\]\(\S*\))?{_VERSION}", re.I)
    for line in lines:
        is_stating = not line.is_code and line.is_installing and not line.is_optional
        if (
            is_stating
            and _STATING.search(f"{line.heading} {line.file}")
            and (found := pattern.search(line.text))
        ):
            is_least = found[1] in (">=", "≥", ">") or found[3]
            yield (f">={found[2]}" if is_least else found[2]), line


def stated_frameworks(instructions: Instructions) -> dict[str, Step]:
    """Of the lines that install a framework, one for each CUDA, that with the latest version."""
    found: dict[str, tuple[tuple[object, ...], Step]] = {}
    for step in instructions.of("pip", "conda"):
        line = read_line(_key(step), step.value)
        if (
            line
            and line.info.framework
            and not line.names_cpu
            and not re.search("rocm|tpu|xpu", step.line.text)
        ):
            name, rank = line.info.framework.name, (step.is_firm, numbers(line.version.lstrip("<>=~")))
            if name not in found or (step.line.file == found[name][1].line.file and rank > found[name][0]):
                found[name] = rank, step
    return {name: step for name, (_, step) in found.items()}


def limit_framework(outline: Outline, instructions: Instructions, name: str) -> None:
    """Hold a framework to the version and the CUDA that the instructions state."""
    step, title = stated_frameworks(instructions).get(name), frameworks()[name].title
    line = step and read_line(_key(step), step.value)
    stated = [(range_of(line), step.line)] if step and line and range_of(line) != ranges.ANY else []
    aliases = "|".join(alias for alias in (name, *frameworks()[name].aliases) if framework_named(alias))
    stated += _in_prose(aliases, [line for line in instructions.lines if not line.is_elsewhere])
    # An image is often years behind the code, so it speaks only where nothing else does.
    stated.sort(key=lambda each: "ockerfile" in each[1].file and not each[1].is_installing)
    distribution = frameworks()[name].wheels[0].name
    before = len(outline.settings)
    for wanted, place in stated[:1]:
        reason = f"The instructions name {title} {wanted.lstrip('=')}."
        outline.add(CONSTRAINTS, distribution + ranges.specifier(wanted), reason, place.source)
        if step and place is step.line and len(outline.settings) > before:
            _limit_cuda(outline, instructions, step)


def _limit_cuda(outline: Outline, instructions: Instructions, step: Step) -> None:
    """Where the instructions offer several, the card chooses."""
    lines = [line for lines in outline.listed.values() for _, line in lines]
    if outline.get("cuda", "version") or any(line.cuda or line.info.has_cuda_version for line in lines):
        return
    named = {}
    for each in instructions.of("pip", "conda", "index"):
        line = read_line(_key(each), each.value)
        cuda = (
            series(line.version.lstrip("=")) if line and line.info.has_cuda_version else cuda_in(each.value)
        )
        if cuda and cuda[0].isdigit():
            named[cuda] = each.line
    if list(named.values()) == [step.line]:
        outline.set(("cuda", "version"), min(named))
        outline.infer("cuda", f"The instructions name CUDA {min(named)}.", step.line.source)
