"""Stands in for a framework while a setup.py that imports it is asked for its metadata.

It is copied, under the framework's name, onto the path of that build. Nothing is compiled there.
"""

import importlib.machinery
import sys
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock


def _extension(name: str, *_: object, **__: object) -> Any:
    import setuptools

    return setuptools.Extension(name, [])


def _build_command() -> type:
    from setuptools.command.build_ext import build_ext

    return type("BuildExtension", (build_ext,), {"with_options": classmethod(lambda cls, **_: cls)})


# As on a machine with neither a card nor a toolkit. Any other name is a mock.
_KNOWN = {
    "__version__": "@VERSION@",
    **dict.fromkeys(["CppExtension", "CUDAExtension"], _extension),
    **dict.fromkeys(["CUDA_HOME", "ROCM_HOME", "hip"]),
    **dict.fromkeys(["is_available", "_is_compiled", "device_count"], int),
    **dict.fromkeys(["include_paths", "library_paths"], lambda *_, **__: []),
    "IS_HIP_EXTENSION": False,
}


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if (self.__name__, name) == ("torch.version", "cuda"):
            return "12.8"
        if name == "BuildExtension":
            return _build_command()
        if name == "setup":  # Paddle has its own
            return importlib.import_module("setuptools").setup
        if name in _KNOWN:
            return _KNOWN[name]
        if name.startswith("__") and name.endswith("__") and name != "__config__":
            raise AttributeError(name)
        return importlib.import_module(f"{self.__name__}.{name}")

    def __call__(self, *_: object, **__: object) -> MagicMock:
        return MagicMock()


class _Finder:
    def find_spec(self, name: str, *_: object) -> Any:
        is_ours = name.startswith(f"{__name__}.")
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_ours else None

    def create_module(self, spec: Any) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


sys.meta_path.insert(0, _Finder())
sys.modules[__name__].__class__ = _Module
__path__: "list[str]" = []
