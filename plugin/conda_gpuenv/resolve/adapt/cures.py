"""What a failed import teaches, and the spec that results from what was inferred or learnt."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from conda_gpuenv.catalog.classify import classify
from conda_gpuenv.doctor.run.imports import ImportFailure
from conda_gpuenv.indexes.metadata import open_file
from conda_gpuenv.indexes.network import Network, with_credentials
from conda_gpuenv.models.findings import Finding, Refusal, note
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.models.spec import Inference, Spec
from conda_gpuenv.models.versions import numbers, series
from conda_gpuenv.processes import git
from conda_gpuenv.project.known_modules import dropped, holders_of, system_packages
from conda_gpuenv.project.outline import range_of, read_line
from conda_gpuenv.resolve.adapt.release_contents import holds_module, nearest_release_with
from conda_gpuenv.resolve.pypi_names import provided_by, pypi_name
from conda_gpuenv.sources import MissingHeader
from conda_gpuenv.spec import ranges
from conda_gpuenv.spec.merging import CONDA, PIP
from conda_gpuenv.spec.requirements import GIT_URL, parse_pip, pip_name
from conda_gpuenv.threads import in_threads

_BUILT_FOR_NUMPY_1 = re.compile(
    r"compiled using NumPy 1|_ARRAY_API|dtype size changed|core\.multiarray failed to import"
)
_BUILT_FOR_LATER_NUMPY = re.compile(
    r"compiled against (?:API|NumPy C-API) version|ndarray size changed|No module named 'numpy\._core"
)


def confirmed(spec: Spec, network: Network) -> Spec:
    """Take out each inferred package that cannot be reached, or is not seen to hold its module."""
    guesses = [each for each in spec.inferred if each.module or "://" in each.requirement]
    seen = in_threads(lambda guess: _holds(guess, spec, network), guesses)
    unseen = [guess for guess, holds in zip(guesses, seen, strict=True) if not holds]
    causes = (
        f"no file of it is seen to hold {e.module}" if "://" not in e.requirement else "it cannot be reached"
        for e in unseen
    )
    notes = (
        note(f"{e.name} is not added for {e.source}: {cause}.")
        for e, cause in zip(unseen, causes, strict=True)
    )
    return without(spec, unseen).noting(*notes)


def _holds(guess: Inference, spec: Spec, network: Network) -> bool:
    requirement = parse_pip(guess.requirement)
    try:
        if repository := GIT_URL.search(guess.requirement):
            remote = with_credentials(f"git+{repository['url']}").removeprefix("git+")
            return (
                network.settings.offline or not git("ls-remote", "--", remote, "HEAD", seconds=30).returncode
            )
        if requirement is None or requirement.url:
            with open_file(network, requirement.url or "" if requirement else guess.requirement):
                return True
        return bool(classify(requirement.name)) or holds_module(network, requirement, guess.module, spec.day)
    except (Refusal, OSError):
        return False


def without(spec: Spec, guesses: Collection[Inference]) -> Spec:
    lines = {guess.requirement for guess in guesses}

    def kept(listed: Iterable[str]) -> tuple[str, ...]:
        return tuple(line for line in listed if line not in lines)

    inferred = tuple(each for each in spec.inferred if each not in guesses)
    return replace(
        spec,
        pip=kept(spec.pip),
        conda=kept(spec.conda),
        constraints=kept(spec.constraints),
        inferred=inferred,
    )


def with_cure(spec: Spec, cure: Inference) -> Spec:
    """A limit takes the place of each pin that it contradicts."""
    spec = replace(spec, inferred=(*spec.inferred, cure))
    if cure.key == "python":
        fits = ranges.overlap(spec.python or ranges.ANY, cure.requirement)
        return replace(
            spec, python=f"{spec.python},{cure.requirement}".lstrip(",") if fits else cure.requirement
        )
    key, listed = (
        (CONDA if cure.key == "conda" else PIP),
        {"conda": spec.conda, "pip": spec.pip, "constraints": spec.constraints},
    )
    new = read_line(key, cure.requirement)

    def cured(manager: str, text: str) -> str:
        old = read_line(CONDA if manager == "conda" else PIP, text)
        if (
            not (old and new)
            or pypi_name(old.name) != pypi_name(new.name)
            or old.location
            or ranges.overlap(range_of(old), range_of(new))
        ):
            return text
        return old.name + (f"[{','.join(sorted(old.extras))}]" if old.extras else "") + new.version

    lines = {manager: [cured(manager, text) for text in texts] for manager, texts in listed.items()}
    lines[cure.key].append(cure.requirement)
    conda, pip, constraints = (tuple(dict.fromkeys(each)) for each in lines.values())
    return replace(spec, conda=conda, pip=pip, constraints=constraints)


def is_met(cure: Inference, plan: Plan) -> bool:
    """`--adapt` loosens a limit that the card cannot meet, and the cure is then none."""
    if cure.key == "python":
        return SpecifierSet(cure.requirement).contains(plan.python, True)
    if cure.key == "conda" and not re.search("[<>]", cure.requirement):
        return any(package.name == cure.requirement for package in plan.conda)
    wanted = parse_pip(cure.requirement)
    version = _version_in(plan, pypi_name(canonicalize_name(wanted.name))) if wanted else ""
    return wanted is None or (
        version is not None and (not version or wanted.specifier.contains(version, True))
    )


def _version_in(plan: Plan, name: str) -> str | None:
    found = next((package for package in plan.pip if package.name == name), None) or provided_by(
        plan.conda, {}
    ).get(name)
    return found.version.partition("+")[0] if found else None


def cures_for(failure: ImportFailure, plan: Plan, spec: Spec, network: Network) -> list[Inference]:
    """The first rule that has an answer gives it."""
    with suppress(Refusal, InvalidVersion):  # a release that cannot be read offers no cure
        for rule in (_for_the_system, _for_numpy, _for_python, _for_a_module, _for_a_name):
            if cures := list(rule(failure, plan, spec, network)):
                return cures
    return []


def cures_for_builds(findings: Iterable[Finding]) -> list[Inference]:
    return [
        Inference(
            f.holder, f"{f.package} includes {f.header}.", f"the build of {f.package}", f.holder, key="conda"
        )
        for f in findings
        if isinstance(f, MissingHeader)
    ]


def _source(failure: ImportFailure) -> str:
    return failure.place or f"the import of {failure.package}"


def _limit(plan: Plan, name: str, versions: str, reason: str, failure: ImportFailure) -> Inference:
    """On the package as the plan has it. A constraint does not bind conda's."""
    from_conda = None if any(p.name == name for p in plan.pip) else provided_by(plan.conda, {}).get(name)
    line = (from_conda.name if from_conda else name) + versions
    return Inference(name, reason, _source(failure), line, key="conda" if from_conda else "constraints")


def _for_the_system(failure: ImportFailure, plan: Plan, spec: Spec, network: Network) -> Iterator[Inference]:
    for library in re.findall(r"([\w.+-]+): cannot open shared", failure.error):
        for name in system_packages(library):
            yield Inference(name, f"{failure.package} needs {library}.", _source(failure), name, key="conda")


def _for_numpy(failure: ImportFailure, plan: Plan, spec: Spec, network: Network) -> Iterator[Inference]:
    installed, (module, name) = _version_in(plan, "numpy"), failure.lacking or ("", "")
    removed = re.search(r"`np\.(\w+)` was removed", failure.error)
    name = removed[1] if removed else name if module == "numpy" else ""
    if not installed:
        return
    if version := dropped("numpy", name):
        yield _limit(plan, "numpy", f"<{version}", f"NumPy {version} has dropped np.{name}.", failure)
    elif numbers(installed) >= (2,) and (removed or _BUILT_FOR_NUMPY_1.search(failure.error)):
        yield _limit(plan, "numpy", "<2", f"{failure.package} was made for NumPy 1.", failure)
    elif _BUILT_FOR_LATER_NUMPY.search(failure.error) or _BUILT_FOR_NUMPY_1.search(failure.error):
        reason = f"{failure.package} was built for a later NumPy than {installed}."
        yield _limit(plan, "numpy", f">{series(installed)}.99", reason, failure)


def _for_python(failure: ImportFailure, plan: Plan, spec: Spec, network: Network) -> Iterator[Inference]:
    module, name = failure.lacking or ("", "")
    for gone in ((failure.missing_module or "").partition(".")[0], f"{module}.{name}"):
        if (version := dropped("python", gone)) and numbers(plan.python) >= numbers(version):
            yield Inference(
                "python",
                f"Python {version} has dropped {gone}.",
                _source(failure),
                f"<{version}",
                key="python",
            )


def _for_a_module(failure: ImportFailure, plan: Plan, spec: Spec, network: Network) -> Iterator[Inference]:
    """Only the project itself can vouch for a distribution that is not well known."""
    module = failure.missing_module or ""
    if not module or "." in module:
        return
    named = {each.name: each.requirement for each in spec.survey.named} if spec.survey else {}
    known = [named.get(pip_name(line), line) for line in holders_of(module)[:1]]
    alike = [line for name, line in named.items() if canonicalize_name(module.strip("_")) in name]
    for line in (*known, *alike):
        requirement = parse_pip(line)
        guess = Inference(
            pip_name(line),
            f"{(failure.package, *failure.culprits)[-1]} imports {module}.",
            _source(failure),
            line,
            module,
        )
        is_framework = requirement and (info := classify(requirement.name)) and info.framework
        if requirement and not is_framework and not is_met(guess, plan) and _holds(guess, spec, network):
            yield guess
            return


def _for_a_name(failure: ImportFailure, plan: Plan, spec: Spec, network: Network) -> Iterator[Inference]:
    if not (failure.lacking and failure.culprits):
        return
    (module, name), package = failure.lacking, pypi_name(canonicalize_name(failure.culprits[-1]))
    installed = _version_in(plan, package)
    # Between two packages, the author's pin stands, and the other moves by its date.
    is_pinned = any(
        each.name == package and str(each.specifier) == f"=={installed}"
        for each in parse_requirements(spec.pip)
    )
    if is_pinned and (len(failure.culprits) > 1 or not failure.place):
        return
    if installed and (release := nearest_release_with(network, package, installed, module, name)):
        sign = "<=" if release.release < numbers(installed) else ">="
        reason = (
            f"{package} {installed} lacks {module}.{name}, and {release} is the nearest release that has it."
        )
        yield _limit(plan, package, f"{sign}{release}", reason, failure)
