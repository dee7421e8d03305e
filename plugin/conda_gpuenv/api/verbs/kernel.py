"""Register an environment with Jupyter, and remove it again."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from conda_gpuenv.api.values import Result
from conda_gpuenv.models.findings import Code, Refusal, note
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.kernelspecs import KernelSpec, installed_kernels, kernels_folder, shared_kernel
from conda_gpuenv.prefix.record import read_record
from conda_gpuenv.wording import command

_ANOTHER_NAME = "Choose another with --name."


@dataclass(frozen=True)
class KernelResult(Result):
    prefix: Path
    kernels: tuple[KernelSpec, ...]  # written or removed; after a dry run, those that would be


def kernel(
    prefix: str | Path | None = None,
    *,
    name: str | None = None,
    display_name: str | None = None,
    remove: bool = False,
    dry_run: bool = False,
) -> KernelResult:
    """Register a conda environment, by default the active one, as the Jupyter kernel `name`.

    With `remove`, remove the kernel `name`, or all those of the environment, which may itself be gone.
    Raises Refusal rather than touch a kernel that we did not make.
    """
    name, installed = name and name.lower(), installed_kernels()
    if remove and not prefix and name in installed:
        prefix = installed[name].prefix
    if not (prefix := prefix or os.environ.get("CONDA_PREFIX")):
        hint = "Give -n NAME or -p PATH. --name is the name of the kernel."
        raise Refusal.of(Code.USAGE, "No environment is named or active.", hint)
    path = Path(os.path.abspath(os.path.expanduser(prefix)))
    own = [spec for spec in installed.values() if spec.starts(path) and name in (None, spec.name)]
    if remove:
        return _remove(path, own, installed.get(name or ""), dry_run)

    python = _python_with_ipykernel(path)
    specs = own or [_new_spec(name or _default_name(path, installed), installed)]
    default = f"Python ({path.name})"
    specs = [spec.updated(path, python, display_name or spec.display_name or default) for spec in specs]
    if not dry_run:
        for spec in specs:
            spec.write()
    return KernelResult((), path, tuple(specs))


def _remove(prefix: Path, own: list[KernelSpec], named: KernelSpec | None, dry_run: bool) -> KernelResult:
    if named and not own:
        message = f"The kernel {named.name} is not one that conda gpuenv registered for {prefix}."
        raise Refusal.of(Code.INVALID_FILE, message, f"`jupyter kernelspec remove {named.name}` removes it.")
    if not own:
        return KernelResult((note(f"{prefix} has no such kernel."),), prefix, ())
    if not dry_run:
        for spec in own:
            spec.remove()
    return KernelResult((), prefix, tuple(own))


def _python_with_ipykernel(prefix: Path) -> Path:
    environment = Environment.existing(prefix)
    if not environment.is_conda:
        hint = "Register it with its own `python -m ipykernel install --user`."
        raise Refusal.of(Code.INVALID_PREFIX, f"{prefix} is not a conda environment.", hint)
    if os.name == "posix" and (unquoted := re.search(r"""['"$`]""", str(prefix))):
        message = f"conda cannot activate {prefix}, because its path holds {unquoted[0]}."
        raise Refusal.of(Code.INVALID_PREFIX, message, "Make the environment in another folder.")
    if not (environment.python and "ipykernel" in {*environment.conda_packages, *environment.distributions}):
        install = ("gpuenv", "add") if read_record(prefix) else ("install",)
        hint = f"Run {command('conda', *install, 'ipykernel', '-p', prefix)}, then this command again."
        raise Refusal.of(Code.PYTHON_DEPENDENCY, f"{prefix} has no ipykernel, which Jupyter starts.", hint)
    return environment.python


def _default_name(prefix: Path, installed: dict[str, KernelSpec]) -> str:
    """Many projects call their environment `env`, so a name that is taken gets a suffix from the path."""
    name = re.sub(r"[^a-z0-9_]+", "-", f"gpuenv-{prefix.name.lower()}").rstrip("-")
    if name in installed or shared_kernel(name):
        name += "-" + hashlib.sha256(os.fsencode(prefix)).hexdigest()[:6]
    return name


def _new_spec(name: str, installed: dict[str, KernelSpec]) -> KernelSpec:
    """Return an empty spec for `name`. Only one of ours, for an environment that is gone, is replaced."""
    if not re.fullmatch(r"[a-z0-9_][a-z0-9._-]{0,99}", name):
        hint = "Use ASCII letters, digits, '.', '_' and '-'. --display-name takes any text."
        raise Refusal.of(Code.USAGE, f"{name!r} cannot be the name of a kernel.", hint)
    if name == "python3":
        raise Refusal.of(Code.USAGE, "python3 is the name of Jupyter's own kernel.", _ANOTHER_NAME)
    taken = installed.get(name)
    if taken and taken.prefix and taken.prefix.exists():
        raise Refusal.of(Code.INVALID_FILE, f"The kernel {name} starts {taken.prefix}.", _ANOTHER_NAME)
    if folder := (taken.folder if taken and not taken.prefix else shared_kernel(name)):
        message = f"The kernel {name} exists in {folder}, and conda gpuenv did not make it."
        raise Refusal.of(Code.INVALID_FILE, message, _ANOTHER_NAME)
    return KernelSpec(taken.folder if taken else kernels_folder() / name, {})
