"""Find the project's own code that must be compiled, now or when it is imported."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from conda_gpuenv.models.spec import BuildMode, ReadOptions
from conda_gpuenv.project.instructions import Instructions, Step
from conda_gpuenv.project.listed import OwnPackage, merge_file, package_contents, read_package
from conda_gpuenv.project.outline import Outline
from conda_gpuenv.project.reach import Reach, Use
from conda_gpuenv.project.source_code import Need
from conda_gpuenv.project.stated import add_component
from conda_gpuenv.project.tree import Tree, basename, join, parent
from conda_gpuenv.spec.merging import CONDA, PIP

_EXTENSION = re.compile(r"""Extension\(\s*(?:name\s*=\s*)?["']([\w.]+)["']\s*,""")
_COMPILES_ON_IMPORT = re.compile(r"cpp_extension(?:\.| import [^\n]*\b)load|\bpyximport\b")


def compiles(tree: Tree, folder: str) -> bool:
    return bool(
        re.search(
            r"\b(?:CUDA|Cpp|Pybind11|CMake)?Extension\b|cythonize\(", tree.text(join(folder, "setup.py"))
        )
    )


def extensions_of(tree: Tree, folder: str) -> list[str]:
    """The compiled modules that a setup.py names in so many words."""
    return _EXTENSION.findall(re.sub("#.*", "", tree.text(join(folder, "setup.py"))))


def add_builds(
    outline: Outline, reach: Reach, instructions: Instructions, own: Sequence[OwnPackage]
) -> list[str]:
    """Return the folders that are certain to be needed.

    Each build is optional, so that a failure leaves an environment, and the imports tell what it lacks.
    """
    tree, needed = outline.tree, []
    steps = {step.value: step for step in reversed(instructions.of("folder", "in-place"))}
    operators = [parent(file) for file in tree.files if basename(file) == "setup.py"]
    for folder in dict.fromkeys([*reversed(steps), *(each for each in operators if compiles(tree, each))]):
        step, use = steps.get(folder), max(_uses(tree, reach, folder), key=lambda use: use.need, default=None)
        is_needed = bool((step and step.is_firm) or (use and use.need >= Need.WHEN_CALLED))
        is_own = any(package.folder == folder for package in own)
        if is_own and not outline.builds(folder) and not (step and step.kind == "in-place"):
            continue
        needed += [folder] if is_needed else []
        if outline.builds(folder) or not (is_needed or (step and use)):
            continue
        reason = f"The project imports {use.module}." if use else "The instructions build it."
        source = use.source if use else step.line.source if step else folder
        _add_build(outline, folder, _mode(tree, reach, folder, step, use), reason, source)
    for folder in filter(outline.builds, operators):
        _add_build_imports(outline, reach, folder)
    _add_toolchain(outline, reach)
    return needed


def _uses(tree: Tree, reach: Reach, folder: str) -> Iterator[Use]:
    """The imports that only a build of the folder could answer."""
    script = tree.text(join(folder, "setup.py"))
    names = {name.partition(".")[0] for name in extensions_of(tree, folder)}
    names |= {name.replace("-", "_") for name in re.findall(r"""\bname\s*=\s*["']([\w-]+)["']""", script)}
    for name in names:
        yield from reach.uses.get(name, ())
    for use in reach.unbuilt:
        is_inside = use.module.startswith(".") and f"{parent(use.file)}/".startswith(f"{folder}/".lstrip("/"))
        parts = use.module.split(".")
        if is_inside or parts[0] in names or (folder and basename(folder) in parts):
            yield use


def _mode(tree: Tree, reach: Reach, folder: str, step: Step | None, use: Use | None) -> BuildMode:
    if step and step.kind == "in-place" and (not use or use in reach.unbuilt):
        return "in-place"
    if not step and use and use in reach.unbuilt and join(folder, "__init__.py") in tree.files:
        return "in-place"
    # An editable install leads only to the packages that setup.py lists, and a bare operator lists none.
    if compiles(tree, folder) and not re.search("packages|py_modules", tree.text(join(folder, "setup.py"))):
        return "wheel"
    return "editable" if not step or re.search(r" -e\b|--editable|develop", step.line.text) else "wheel"


def _add_build(outline: Outline, folder: str, mode: BuildMode, reason: str, source: str) -> None:
    package = read_package(outline.tree, folder)
    if mode == "in-place":
        outline.build(folder.replace("/", "-") or "project", folder, mode, optional=True)
    elif package.name:
        if package.is_listed:  # else the imports will show what it needs
            merge_file(outline, package.file, package_contents(outline.tree, package, ReadOptions(), None))
        outline.build(package.name, folder, mode, optional=True)
    else:
        outline.set(PIP, ("-e " if mode == "editable" else "") + outline.path_to(folder))
    outline.infer(
        folder or package.name, f"{reason} It is built{' in place' * (mode == 'in-place')}.", source
    )


def _add_build_imports(outline: Outline, reach: Reach, folder: str) -> None:
    """A setup.py is run in the environment, so what it imports must be there."""
    file = join(folder, "setup.py")
    for each in reach.imports_of(file):
        is_tool = each.module.startswith((".", "setuptools", "distutils"))
        if each.need is Need.ALWAYS and not is_tool and reach.resolve(each, file, (folder,)) is None:
            module = each.module.replace("torch.utils.cpp_extension", "torch")
            reach.uses[module.partition(".")[0]].append(Use(module, file, each.line, Need.ALWAYS))


def _add_toolchain(outline: Outline, reach: Reach) -> None:
    for file in reach.files:
        text = reach.texts.get(file, "")
        found = _COMPILES_ON_IMPORT.search(text) if "cpp_ext" in text or "pyximport" in text else None
        # A conditional one is mostly behind a switch that the user would have to set.
        needs = (
            [each.need for each in reach.imports_of(file) if "cpp_extension" in each.module] if found else []
        )
        if found is None or basename(file) == "setup.py" or needs == [Need.SOMETIMES]:
            continue
        reason, source = (
            "The project compiles code when it runs.",
            f"{file}:{text.count(chr(10), 0, found.start()) + 1}",
        )
        if found[0] == "pyximport":
            outline.add(CONDA, "cxx-compiler", reason, source)
        else:
            add_component(outline, "nvcc", reason, source)
            outline.add(PIP, "ninja", reason, source)
            outline.add(PIP, "setuptools", reason, source)
