"""Supply the frameworks and packages that a project imports and does not declare."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fnmatch import fnmatch
from itertools import chain

from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.classify import package_info
from conda_gpuenv.catalog.frameworks import Framework, frameworks
from conda_gpuenv.project.instructions import Instructions
from conda_gpuenv.project.known_modules import dropped, further_module, holders_of, is_standard
from conda_gpuenv.project.listed import OwnPackage
from conda_gpuenv.project.outline import CONSTRAINTS, Named, Outline, read_line
from conda_gpuenv.project.reach import Entry, Reach, Use
from conda_gpuenv.project.source_code import Need
from conda_gpuenv.project.stated import limit_framework, stated_frameworks
from conda_gpuenv.spec.merging import PIP, Setting
from conda_gpuenv.spec.requirements import pip_name

# Extras for developers or for other machines. Only the package that an import needs is taken from them.
NOT_FOR_USERS = re.compile(r"dev|test|doc|lint|quality|all|full|cpu|rocm|mps|mac|tpu|xpu|npu|cu\d")
_NUMPY_NAME = re.compile(r"np\.(\w+)")
# An assertion, and the two checks that scripts copy from Hugging Face's examples.
_ASSERTED = re.compile(
    r"""^(?:assert +(?P<module>\w+)\.__version__ *(?P<sign>==|>=) *|check_min_version\()"""
    r"""["'](?P<version>\d[\d.]*\d)"""
    r"""|^require_version\(["'](?P<line>[\w.-]+[<>=][\w.,<>=]+)["']""",
    re.M,
)


def framework_of(module: str) -> Framework | None:
    """That the module is a part of, or a companion of."""
    holders = holders_of(module)
    info = package_info(pip_name(holders[0])) if holders else None
    return (info.framework or info.companion_of) if info else None


def framework_uses(reach: Reach) -> dict[str, list[Use]]:
    """The framework that the most files import comes first: that is the one which the models use."""
    found: dict[str, list[Use]] = {}
    for module, uses in reach.uses.items():
        if framework := framework_of(module):
            found.setdefault(framework.name, []).extend(use for use in uses if use.need > Need.GUARDED)

    def weight(name: str) -> tuple[bool, int]:
        return any(use.need >= Need.WHEN_CALLED for use in found[name]), len(
            {use.file for use in found[name]}
        )

    return {name: found[name] for name in sorted(found, key=weight, reverse=True) if found[name]}


def without_strays(entries: Sequence[Entry], reach: Reach, outline: Outline) -> list[Entry]:
    """A script that imports a framework which the rest does without is a converter, or the like."""
    uses = framework_uses(reach)
    scripts = {entry.file for entry in entries}
    lesser = [
        {use.file for use in uses[name] if use.need >= Need.WHEN_CALLED}
        for name in list(uses)[1:]
        if not outline.has(name)
    ]
    strays = {file for files in lesser if files <= scripts for file in files}
    return [entry for entry in entries if entry.file not in strays] or list(entries)


def add_frameworks(outline: Outline, reach: Reach, instructions: Instructions) -> None:
    wanted: dict[str, tuple[str, str]] = {}
    for name, uses in framework_uses(reach).items():
        first = max(uses, key=lambda use: use.need)
        is_used = first.need is Need.WHEN_CALLED or len({use.file for use in uses}) > 1
        if first.need is Need.ALWAYS or (is_used and not wanted):
            wanted[name] = f"The project imports {first.module.partition('.')[0]}.", first.source
    for name, step in stated_frameworks(instructions).items():
        if step.is_firm:
            wanted.setdefault(name, (f"The instructions install {step.value}.", step.line.source))
    for name, framework in frameworks().items():
        for listed in outline.listed:
            if outline.has(listed) and any(fnmatch(listed, pattern) for pattern in framework.needed_by):
                wanted.setdefault(
                    name, (f"{listed} is made for {framework.title}.", "the project's dependencies")
                )
    for number, (name, (reason, source)) in enumerate(wanted.items()):
        framework, lines = (
            frameworks()[name],
            [line for key, line in outline.listed.get(name, ()) if key != CONSTRAINTS],
        )
        if number == 0 or outline.has(name):
            limit_framework(outline, instructions, name)
        is_on_cpu = all(line.is_cpu_twin or line.name == "jax" for line in lines)
        has_rival = any(outline.has(other) for other in frameworks() if other != name)
        if number == 0 and (is_on_cpu or has_rival) and outline.get("frameworks", name, "version") is None:
            if is_on_cpu:
                outline.infer(name, f"{reason} It gets the GPU.", source)
            outline.settings.insert(0, Setting(("frameworks", name, "version"), "*", ""))
        elif not outline.has(name):
            line = framework.cpu_wheel or framework.wheels[0].name
            outline.add(PIP, line, reason, source)


def supply_imports(outline: Outline, reach: Reach, packages: Sequence[OwnPackage]) -> None:
    first: dict[tuple[object, ...], Use] = {}
    for use in chain.from_iterable(reach.uses.values()):
        first.setdefault((use.module, use.need, use.fallback), use)
    uses = [use for use in first.values() if _is_needed(outline, reach, use)]
    for use in sorted(uses, key=lambda use: -use.need):
        module = further_module(use.module) or use.module
        top, holders = module.partition(".")[0], holders_of(module)
        if version := dropped("python", top):
            outline.limit_python(f"<{version}", f"Python {version} has dropped {top}.", use.source)
        info = package_info(pip_name(holders[0]) if holders else "")
        # A GPU package is too large, or too slow to build, for an import that may never run.
        if is_standard(top) or info.framework or (info.package and use.need is Need.WHEN_CALLED):
            continue
        reason = f"The project imports {top}, and does not declare it."
        if top == "pkg_resources":
            outline.add(PIP, holders[0], reason, use.source)
        elif _is_provided(outline, module):
            continue
        elif named := _named_for(outline, module):
            outline.add(
                PIP, named.line, f"The project imports {top}, and {named.source} names it.", use.source, top
            )
            _add_extra(outline, packages, named, use)
        elif holders:
            outline.add(PIP, holders[0], reason, use.source, top)
    _limit_numpy(outline, reach)
    _limit_as_asserted(outline, reach)


def _is_needed(outline: Outline, reach: Reach, use: Use) -> bool:
    """A guarded import counts only where its fallback is missing as well, and so one of the two is needed."""
    if use.need is not Need.GUARDED or not use.fallback:
        return use.need >= Need.WHEN_CALLED
    other = use.fallback.partition(".")[0]
    is_needed_anyway = any(each.need >= Need.WHEN_CALLED for each in reach.uses.get(other, ()))
    return other in reach.uses and not (
        is_standard(other) or is_needed_anyway or _is_provided(outline, other)
    )


def _candidates(module: str) -> list[str]:
    return [*map(pip_name, holders_of(module)), canonicalize_name(module.partition(".")[0])]


def _is_provided(outline: Outline, module: str) -> bool:
    return any(map(outline.has, _candidates(module)))


def _named_for(outline: Outline, module: str) -> Named | None:
    """A GPU package's name often holds a CUDA release, and the author's need not fit the card."""
    for name in _candidates(module):
        line = read_line(PIP, name)
        if name in outline.named and not (line and line.cuda):
            return outline.named[name]
    return None


def _add_extra(outline: Outline, packages: Sequence[OwnPackage], named: Named, use: Use) -> None:
    if named.extra and not NOT_FOR_USERS.search(named.extra):
        for package in packages:
            for line in package.extras.get(named.extra, ()):
                parsed = read_line(PIP, line)
                if (
                    parsed
                    and parsed.name != canonicalize_name(package.name)
                    and not (parsed.location or parsed.info.package)
                ):
                    outline.add(
                        PIP, line, f"It is in the extra {named.extra}, with {use.module}.", use.source
                    )


def _limit_as_asserted(outline: Outline, reach: Reach) -> None:
    """A script's own test of a version is no import, so the check would not meet it."""
    for file, text in reach.texts.items():
        may_assert = reach.files.get(file) is Need.ALWAYS and ("__version__" in text or "_version(" in text)
        for found in _ASSERTED.finditer(text) if may_assert else ():
            checker = re.search(r"^from (\w+)\.utils import (?:\([^)]*|.*)\bcheck_min_version", text, re.M)
            holders = holders_of(found["module"] or (checker[1] if checker else ""))
            line = found["line"] or (
                holders and f"{pip_name(holders[0])}{found['sign'] or '>='}{found['version']}"
            )
            if line and (parsed := read_line(PIP, line)) and not parsed.info.framework:
                number = text.count("\n", 0, found.start()) + 1
                outline.add(CONSTRAINTS, line, f"The code insists on {line}.", f"{file}:{number}")


def _limit_numpy(outline: Outline, reach: Reach) -> None:
    """Such a name mostly fails only when its function is called, where no import would show it."""
    for file, text in reach.texts.items():
        names = set(_NUMPY_NAME.findall(text)) if reach.files.get(file) is Need.ALWAYS else ()
        for name in sorted(name for name in names if dropped("numpy", name)):
            if found := re.search(rf"^[^#\n]*\bnp\.{name}\b", text, re.M):
                version, line = dropped("numpy", name), text.count("\n", 0, found.start()) + 1
                outline.add(
                    CONSTRAINTS,
                    f"numpy<{version}",
                    f"NumPy {version} has dropped np.{name}.",
                    f"{file}:{line}",
                )
