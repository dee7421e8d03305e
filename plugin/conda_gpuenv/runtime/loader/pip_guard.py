"""Gives `pip install` the environment's constraints, in addition to the user's own.

pip.conf and PIP_CONSTRAINT cannot do that: pip takes `constraint` from one place only, so ours would hide
the user's, or the user's would hide ours.
"""

import os
import re
import sys
import tempfile
from contextlib import suppress
from importlib.machinery import PathFinder
from typing import Any

from .trigger import is_switched_off

SWITCH = "CONDA_GPUENV_PIP_GUARD"
CONSTRAINTS = "etc/gpuenv/constraints.txt"
_HINT = """\
conda-gpuenv keeps pip from changing what this environment's GPU packages need: {names}.
  `conda gpuenv add` and `conda gpuenv update` change them together, to versions that run.
  To let pip do it all the same, set {switch}=off for that command."""


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed_versions(site_packages: str) -> "dict[str, str]":
    """Return each distribution's version as pip sees it. Some conda packages have only an .egg-info."""
    found = {}
    for entry in sorted(os.listdir(site_packages)):
        if entry.endswith((".dist-info", ".egg-info")):
            path = os.path.join(site_packages, entry)
            if os.path.isdir(path):
                path = os.path.join(path, "METADATA" if entry.endswith(".dist-info") else "PKG-INFO")
            with suppress(OSError, KeyError), open(path, encoding="utf-8", errors="replace") as file:
                headers = dict(reversed(re.findall(r"^(Name|Version): *(\S+)", file.read(4096), re.M)))
                found[normalise(headers["Name"])] = headers["Version"]
    return found


def pin(name: str, version: str) -> str:
    """Return the constraint for exactly `version`. `==2.8.0` would also admit 2.8.0+cpu."""
    is_canonical = re.fullmatch(r"(\.(post|dev)?(0|[1-9]\d*))+", f".{version}")  # `===` compares text
    return f"{name}==={version}" if is_canonical else f"{name}=={version}"


def forbid(name: str) -> str:
    return f"{name}<0"


def limit(name: str, versions: str) -> str:
    """The space tells a limit, within which pip may change the package, from a pin."""
    return f"{name} {versions}"


def hook(name: str, path: Any) -> Any:
    """Find pip's module `name`, and have its InstallCommand constrained once it is loaded."""
    if is_switched_off(os.environ.get(SWITCH, "")):
        return None
    spec: Any = PathFinder.find_spec(name, path)
    if spec is None or not os.path.isfile(os.path.join(sys.prefix, CONSTRAINTS)):
        return None
    load = spec.loader.exec_module

    def load_and_wrap(module: Any) -> None:
        load(module)
        if module.__name__ == name:  # in a zipped pip, the modules of a folder share one loader
            run = module.InstallCommand.run
            module.InstallCommand.run = lambda self, options, args: _run(run, self, options, args)

    spec.loader.exec_module = load_and_wrap
    return spec


def _installs_elsewhere(options: Any) -> bool:
    """Whether --target, --prefix or --root leads out of the environment, as for an isolated build."""
    if options.root_path and os.path.realpath(options.root_path) != os.path.realpath(os.sep):
        return True
    folder = options.target_dir or options.prefix_path
    return bool(folder) and os.path.realpath(folder) not in map(os.path.realpath, (sys.prefix, _site()))


def _site() -> str:
    return os.path.dirname(os.path.dirname(__file__))


def _constraints(reinstalling: bool) -> "dict[str, str]":
    """Return the file's constraints by name, but for the versions that are installed now.

    So pip never undoes a change that the user has made with the guard off.
    """
    with open(os.path.join(sys.prefix, CONSTRAINTS), encoding="utf-8", errors="replace") as file:
        lines = re.findall(r"^(([\w.-]+)( ?)([<>=!~]\S+))", file.read(), re.M)
    installed, constraints = installed_versions(_site()), {}
    for line, name, is_limit, versions in lines:
        if is_limit:
            if name not in installed or _is_within(installed[name], versions):
                constraints[name] = line
        elif reinstalling:  # the index's file of that version may be a build for another CUDA, or for none
            constraints[name] = forbid(name)
        else:
            constraints[name] = pin(name, installed[name]) if name in installed else line
    return constraints


def _is_within(version: str, versions: str) -> bool:
    from pip._vendor.packaging.specifiers import SpecifierSet

    with suppress(ValueError):
        return bool(SpecifierSet(versions).contains(version, prereleases=True))
    return False


def _run(run: Any, command: Any, options: Any, args: Any) -> Any:
    if _installs_elsewhere(options):
        return run(command, options, args)
    constraints = _constraints(options.force_reinstall or options.ignore_installed or options.target_dir)
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
        path = os.path.join(folder, "constraints.txt")
        with open(path, "w", encoding="utf-8") as file:
            file.write("\n".join(constraints.values()))
        options.constraints = [*options.constraints, path]
        try:
            return run(command, options, args)
        except Exception as error:
            _explain(error, constraints)
            raise


def _explain(error: Exception, constraints: "dict[str, str]") -> None:
    """Say where a constraint in pip's conflict message comes from. pip says that the user asked for it."""
    causes = getattr(error.__cause__, "causes", ())
    names = {str(getattr(cause.requirement, "name", "")).partition("[")[0] for cause in causes}
    ours = sorted(names.intersection(constraints))
    if ours:
        print(_HINT.format(names=", ".join(ours), switch=SWITCH), file=sys.stderr)
