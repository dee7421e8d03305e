"""Stands in for the frameworks, and for other absent modules, while a setup.py is asked for its metadata.

It answers for the planned build and the target's cards, and notes what the script would compile.
"""

import importlib
import json
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

SETTINGS, KNOWN = {}, {}


def report(**facts):
    with open(SETTINGS["report"], "a") as file:
        print(json.dumps(facts), file=file)


def extension(name="", sources=(), *_, **options):
    sources = list(name if isinstance(name, list) else sources)  # Paddle's have no name
    return SimpleNamespace(name=name, sources=sources, **{"extra_compile_args": [], **options})


def cuda_extension(*arguments, **options):
    report(**{"links CUDA": True})
    return extension(*arguments, **options)


def build_command():
    from setuptools.command.build_ext import build_ext

    return type("BuildExtension", (build_ext,), {"with_options": classmethod(lambda cls, **_: cls)})


class Module(ModuleType):
    """Any name that it does not know is another such module, and a call gives a mock."""

    def __getattr__(self, name):
        if name == "__version__":
            return SETTINGS["stand_ins"][self.__name__.partition(".")[0]]
        if name == "cuda" and self.__name__.endswith(".version"):
            return (lambda: SETTINGS["cuda"]) if self.__name__.startswith("paddle") else SETTINGS["cuda"]
        if name == "__all__":
            return [*KNOWN, "BuildExtension"]
        if name == "BuildExtension":
            return build_command()
        if name == "setup":  # Paddle has its own
            return importlib.import_module("setuptools").setup
        if name in KNOWN:
            return KNOWN[name]
        if name.startswith("__") and name.endswith("__") and name != "__config__":
            raise AttributeError(name)
        return importlib.import_module(f"{self.__name__}.{name}")

    def __call__(self, *_, **__):
        return MagicMock()

    def __mro_entries__(self, bases):
        return (object,)


class Finder:
    def find_spec(self, name, *_):
        return (
            ModuleSpec(name, self, is_package=True)
            if name.partition(".")[0] in SETTINGS["stand_ins"]
            else None
        )

    def create_module(self, spec):
        return Module(spec.name)

    def exec_module(self, module):
        module.__path__ = [os.path.join(os.path.dirname(__file__), *module.__name__.split("."))]
        module.__file__ = os.path.join(module.__path__[0], "__init__.py")
        report(**{module.__name__: True})


def watch_setup():
    """Take from setup() what it would compile. The metadata needs none of it, and it may be made of mocks."""
    if "setuptools" not in sys.modules:
        return
    core = importlib.import_module("distutils.core")

    def setup(original=core.setup, **attributes):
        given = attributes.pop("ext_modules", None) or []
        sources = [
            list(getattr(each, "sources", ())) for each in (given if isinstance(given, list) else [given])
        ]
        report(sources=[list(map(str, each)) for each in sources])
        for name in ("cmdclass", "include_dirs", "libraries"):
            attributes.pop(name, None)
        if not {"packages", "py_modules"} & attributes.keys() and not os.path.exists("pyproject.toml"):
            attributes["py_modules"] = []  # setuptools would refuse a folder with several packages
        return original(**attributes)

    core.setup = setup


def install(settings, answers):
    has_cuda = bool(settings["cuda"])
    SETTINGS.update(settings)
    KNOWN.update(answers, CppExtension=extension, CUDAExtension=cuda_extension, IS_HIP_EXTENSION=False)
    KNOWN.update(CUDA_HOME=os.environ.get("CUDA_HOME") if has_cuda else None, ROCM_HOME=None, hip=None)
    KNOWN.update(dict.fromkeys(["_is_compiled", "is_built", "is_compiled_with_cuda"], lambda: has_cuda))
    KNOWN.update(dict.fromkeys(["is_compiled_with_rocm", "is_compiled_with_xpu"], lambda: False))
    KNOWN.update(dict.fromkeys(["include_paths", "library_paths"], lambda *_, **__: []))
    sys.meta_path.insert(0, Finder())
