"""Building a package from its source against an environment, and the cache of what was built."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.packages import package_named
from conda_gpuenv.credentials import conceal
from conda_gpuenv.indexes.network import with_credentials
from conda_gpuenv.install.installers import Installer, ToolResult
from conda_gpuenv.logs import excerpt
from conda_gpuenv.models.findings import Code, Refusal, redact
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.models.versions import series
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.record import Record, read_record
from conda_gpuenv.prefix.toolchain import architectures, build_key
from conda_gpuenv.sources.declared import SourceInfo, read_source
from conda_gpuenv.sources.old_tools import older_tools
from conda_gpuenv.storage import cache_dir, write_atomically

_GB = 2**30
_GB_PER_JOB = 4
_JOB_VARIABLES = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL")
# What a failed build printed, with the code and the cure. The first match counts.
_CAUSES = (
    (
        r"Git operation failed|git clone .* did not run|Failed to fetch|network was disabled",
        Code.SOURCE_UNREACHABLE,
        "Check the network and the credentials, then try again.",
    ),
    (
        r"has invalid metadata",
        Code.INSTALL_FAILED,
        "It declares a requirement that installers no longer read. Take conda's package, or a later version.",
    ),
    (
        r"Killed signal terminated|died due to signal 9|(?m:^\s*Killed$)|virtual memory exhausted",
        Code.INSTALL_FAILED,
        "The compiler ran out of memory. Set MAX_JOBS=1, or build on a machine with more.",
    ),
    (
        r"CUDA_HOME (environment variable is not set|does not exist)|No CMAKE_CUDA_COMPILER|"
        r"nvcc'?:? (was |command )?not found|No such file or directory: '[^']*nvcc|CUDA Toolkit not found",
        Code.TOOLCHAIN_MISMATCH,
        'Add "nvcc" to cuda.components in the spec.',
    ),
    (
        r"Unsupported gpu architecture|Unknown CUDA arch|arch_list\[-1\]",
        Code.TOOLCHAIN_MISMATCH,
        "Name the card with --gpu. If the package sets architectures that this CUDA lacks, "
        "take another version of it, or set cuda.version.",
    ),
    (
        r"unsupported (GNU|clang|Microsoft Visual Studio) version|detected CUDA version .* mismatches|"
        r"Cannot find compiler 'cl|Microsoft Visual C\+\+ [\d.]+ or greater is required",
        Code.TOOLCHAIN_MISMATCH,
        "Take compilers and CUDA_HOME out of the spec, so that the plan chooses them. "
        "On Windows, install Visual Studio's C++ build tools.",
    ),
    (
        r"\b(cu(da|blas|sparse|solver|fft|rand|dnn|pti)|nccl|nv(rtc|jpeg))\w*\.h'?: No such file|"
        r"cannot find -l(cu|nv|nccl)",
        Code.TOOLCHAIN_MISMATCH,
        'Add that library and "nvcc" to cuda.components in the spec.',
    ),
)


def build(installer: Installer, package: PipPackage, sdist: Path | None) -> None:
    """Build and install one package.

    An extension is built against the environment's own framework: in isolation it would meet another build
    of it, or none, and some then quietly leave their kernels out. Anything else tries isolation first.
    """
    requirement = _requirement(package, sdist)
    environment = Environment(installer.prefix)
    source = None
    with suppress(Refusal):  # the installer may have it in its cache, or else says what is wrong
        source = read_source(installer.network, package, sdist)
    options = []
    if installer.tool == "uv" and package.kind in ("directory", "editable"):
        options = [f"--refresh-package={package.name}"]  # uv does not notice an edited kernel
    with tempfile.TemporaryDirectory(prefix="gpuenv-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        variables = _variables(installer, environment, package, scratch)
        names = {name for framework in frameworks().values() for name in framework.distributions}
        barred = scratch / "barred.txt"
        barred.write_text("".join(f"{name}<0\n" for name in sorted(names - {package.name})))
        done = isolated = None
        if not (source and {*source.frameworks} & {each.name for each in environment.frameworks}):
            done = isolated = _build_isolated(installer, requirement, options, variables, barred)
        if done is None or done.failed:
            if lacking := _lacking(source, environment):
                variables |= _with_tools(installer, lacking, variables, barred)
            done = installer.install_requirements(
                [requirement], [*options, "--no-build-isolation"], variables
            )
    if done.failed:
        is_telling = isolated and not any(name in isolated.output for name in names)
        raise _failure(package, isolated if isolated and is_telling else done)
    if package.kind == "git" and (built := Environment(installer.prefix).distributions.get(package.name)):
        _redact_origin(built.metadata)


def _build_isolated(
    installer: Installer, requirement: str, options: list[str], variables: Mapping[str, str], barred: Path
) -> ToolResult:
    """With today's setuptools, and then with older ones for as long as the failures call for that."""
    lines = barred.read_text().splitlines()
    while True:
        done = installer.install_requirements([requirement], options, variables, barred)
        limits = [limit for limit in older_tools(done.output) if limit not in lines]
        if not (done.failed and limits):
            return done
        lines += limits
        barred.write_text("\n".join(lines))


def job_count(gigabytes_each: int, root: Path = Path("/")) -> int:
    """As many compilers as the processors and the free memory allow."""
    processors = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = min(_memory_limits(root), default=2 * _GB_PER_JOB * _GB)
    return max(1, min(processors, memory // (gigabytes_each * _GB)))


def _memory_limits(root: Path) -> Iterator[int]:
    """The free memory, and the limit of each control group above us: containers and Slurm set those."""
    with suppress(OSError):
        for kilobytes in re.findall(r"MemAvailable: *(\d+)", (root / "proc/meminfo").read_text()):
            yield int(kilobytes) * 1024
        for group in re.findall(r"^\d+:(?:memory)?:/(.*)", (root / "proc/self/cgroup").read_text(), re.M):
            for level in (Path(group), *Path(group).parents):
                for name in (f"{level}/memory.max", f"memory/{level}/memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):
                        yield int((root / "sys/fs/cgroup" / name).read_text())


def _requirement(package: PipPackage, sdist: Path | None) -> str:
    if package.kind == "git":
        return f"{package.name} @ {with_credentials(conceal(package.url))}"
    source = sdist or Path(package.url)
    if not source.exists():
        message = f"{source}, the source of {package.name}, does not exist."
        raise Refusal.of(Code.INVALID_FILE, message, "Put the folder there, or change the spec.")
    return ("-e " if package.kind == "editable" else f"{package.name} @ ") + source.as_uri()


def _variables(
    installer: Installer, environment: Environment, package: PipPackage, scratch: Path
) -> dict[str, str]:
    """Those of the activated environment, with the package's switches, a job count and the cache."""
    record, variables = read_record(installer.prefix) or Record(), dict(installer.activated)
    if not (record.frameworks or record.cuda):
        return variables
    known = package_named(package.name)
    switches = _switches(known.build_variables if known and "nvcc" in record.components else {}, record)
    for name, value in switches.items():
        # Of two arguments the later wins, and conda's compilers set some too.
        earlier = f"{value} {variables.get(name, '')}".strip()
        variables[name] = earlier if name.endswith("_ARGS") else variables.get(name, value)
    jobs = variables.get("MAX_JOBS") or str(job_count(known.build_memory if known else _GB_PER_JOB))
    variables = dict.fromkeys(_JOB_VARIABLES, jobs) | variables

    # setuptools would take the objects of an earlier build, for other cards, from the project's folder.
    if package.kind == "directory":
        settings = scratch / "setup.cfg"
        settings.write_text(f"[build]\nbuild_base = {scratch / 'build'}\n".replace("%", "%%"), "utf-8")
        variables.setdefault("DIST_EXTRA_CONFIG", str(settings))

    # uv and pip keep built wheels by their source alone, so each framework, CUDA and card gets its own cache.
    given = {
        name: variables.get(name) for name in (*record.variables, *switches) if name not in _JOB_VARIABLES
    }
    key = [build_key(record), series(environment.python_version or "0"), given]
    text = json.dumps(key, sort_keys=True).replace(json.dumps(str(installer.prefix))[1:-1], "")
    cache = cache_dir().absolute() / "builds" / hashlib.sha256(text.encode()).hexdigest()[:24]
    return variables | {"UV_CACHE_DIR": str(cache / "uv"), "PIP_CACHE_DIR": str(cache / "pip")}


def _switches(templates: Mapping[str, str], record: Record) -> dict[str, str]:
    cards = architectures(record.cuda, record.target)
    lists = {
        "architectures": ";".join(f"{card.major}{card.minor}" for card in cards),
        "major_architectures": ";".join(dict.fromkeys(f"{card.major}0" for card in cards)),
    }
    return {name: value for name, text in templates.items() if (value := text.format_map(lists))}


def _lacking(source: SourceInfo | None, environment: Environment) -> list[str]:
    """The build requirements, if the environment does not meet them all."""
    lines = source.build_requirements if source else ()
    installed = environment.distributions
    return [
        str(each)
        for each in parse_requirements(lines)
        if each.name not in installed or not each.specifier.contains(installed[each.name].version, True)
    ]


def _with_tools(
    installer: Installer, requirements: Sequence[str], variables: Mapping[str, str], barred: Path
) -> dict[str, str]:
    """Install build requirements beside the environment, and return the variables that lead to them."""
    folder = barred.with_name("tools")
    options = ["--target", str(folder), "--constraint", barred.as_uri()]
    # If this fails, the build may do without them, and otherwise names what it misses.
    installer.install_requirements(requirements, options, variables, dependencies=True)
    return {"PYTHONPATH": str(folder), "PATH": f"{folder / 'bin'}{os.pathsep}{variables['PATH']}"}


def _failure(package: PipPackage, done: ToolResult) -> Refusal:
    code, cure = next(
        ((code, cure) for pattern, code, cure in _CAUSES if re.search(pattern, done.output)),
        (Code.INSTALL_FAILED, "Add what the build needs to the spec, or take a version that has a wheel."),
    )
    # The compiler's own error lies far above the end, which is Python's traceback.
    lines = done.output.partition("\nhint: ")[0].splitlines()
    errors = [
        line for line in lines if re.search(r"(\d\)?|fatal|#error) *:? +(fatal )?error\b|nvcc fatal", line)
    ]
    first = f"{redact(errors[0].strip())[:500]}\n…\n" if errors else ""
    shown = excerpt("\n".join(lines), whole=done.output)
    return Refusal.of(code, f"{package.name} cannot be built:\n{first}{shown}", cure)


def _redact_origin(metadata: Path) -> None:
    """uv and pip note a repository's URL without its password, but with a token in its path."""
    noted, listing = metadata / "direct_url.json", metadata / "RECORD"
    origin = json.loads(noted.read_bytes())
    if (url := redact(origin["url"])) != origin["url"]:
        write_atomically(noted, json.dumps(origin | {"url": url}))
        write_atomically(
            listing, re.sub(rb"(?<=-info/direct_url\.json,)[^\r\n]*", b",", listing.read_bytes())
        )
