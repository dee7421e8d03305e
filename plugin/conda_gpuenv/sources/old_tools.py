"""What setuptools and Python have dropped over the years, and which releases still build such a package."""

import re

from conda_gpuenv.models.versions import numbers

_STRICT_PARSING = (
    r"must be a (dictionary whose values are )?strings? or lists? of strings|Invalid(Version|Requirement)\b"
)
# What a failed build printed, and the limits under which it does not.
_LIMITS = {
    r"cannot import name 'Feature' from 'setuptools'": ["setuptools<46"],
    r"use_2to3 is invalid|build_py_2to3": ["setuptools<58"],
    r"numpy[/\\]distutils[/\\]": ["setuptools<65"],
    r"AttributeError.*cython_sources|Error compiling Cython file": ["Cython<3"],
    _STRICT_PARSING: ["setuptools<66", "wheel<0.39"],
    r"setuptools\.extern|No module named 'setuptools\.command\.test'": ["setuptools<71"],
    r"No module named 'pkg_resources'": ["setuptools<82"],
    r"cannot import name 'packaging' from 'pkg_resources'": ["setuptools<70"],  # PyTorch up to 2.1
    r"argument 'strip_trailing_zero'|packaging\.licenses": ["packaging>=24.2"],  # setuptools uses an old one
    r"has no attribute 'build_editable'": ["setuptools>=64"],
}
# Tools that scripts import without declaring them. No other module is installed by its name.
_UNDECLARED = ("Cython", "numpy", "pybind11", "packaging", "psutil", "ninja", "wheel", "setuptools")
# What a failed build printed, and the first Python that lacks what it used.
_DROPPED_IN = {
    r"from 'collections' |module 'collections' has no attribute": (3, 10),
    r"invalid mode: 'r?U'|no attribute '(get|format)argspec'": (3, 11),
    r"No module named '(imp|asyncore|asynchat|numpy\.distutils)'|'(SafeConfigParser|ImpImporter|readfp)'": (
        3,
        12,
    ),
    r"No module named '(cgi|pipes|lib2to3|imghdr|sndhdr|audioop|crypt)'|KeyError: '__version__'": (3, 13),
    r"module 'ast' has no attribute '(Str|Num)'|'Constant' object has no attribute 's'": (3, 14),
}


def needs_older_python(output: str) -> bool:
    return builds_on("3.0", output)


def builds_on(python: str, output: str) -> bool:
    """Whether a build failed for something that later Pythons have dropped, and `python` still has."""
    lacking = [version for sign, version in _DROPPED_IN.items() if re.search(sign, output)]
    return bool(lacking) and numbers(python) < min(lacking)


def other_tools(output: str, *, supply: bool) -> list[str]:
    """Requirements that would get a failed build further. With `supply`, also undeclared tools."""
    tools = [limit for sign, limits in _LIMITS.items() if re.search(sign, output) for limit in limits]
    return tools + [name for name in _UNDECLARED if supply and f"No module named '{name}'" in output]
