"""Starts each Python of a build: gives it its tools, the target's cards and a C++ standard that compiles."""

import json
import os
import re
import site
import sys
from importlib.machinery import PathFinder
from types import SimpleNamespace

with open(os.path.join(os.path.dirname(__file__), "settings.json")) as file:
    SETTINGS = json.load(file)
CARDS = [tuple(map(int, card.split("."))) for card in SETTINGS["cards"]]


def capability(device=None):
    index = re.sub(r"\D", "", str(device))
    return CARDS[int(index or 0) % len(CARDS)]


def properties(device=None):
    major, minor = capability(device)
    return SimpleNamespace(name="NVIDIA GPU", major=major, minor=minor, total_memory=1 << 34)


# What PyTorch and Paddle are asked about the cards.
ANSWERS = {
    "is_available": lambda: bool(CARDS),
    "device_count": lambda: len(CARDS),
    "current_device": lambda: 0,
    "get_device_capability": capability,
    "get_device_properties": properties,
    "get_device_name": lambda device=None: properties(device).name,
}


def raise_standard(builder):
    """PyTorch's builder keeps a package's own -std, even one that PyTorch's headers reject."""

    def stated(path, pattern):
        with open(path, encoding="utf-8") as file:
            return max(re.findall(pattern, file.read()), default="")

    def raised(flags):
        if isinstance(flags, dict):
            return {compiler: raised(each) for compiler, each in flags.items()}
        standard = r"(std[=:](?:c|gnu)\+\+)([12]\d)"
        return [re.sub(standard, lambda found: found[1] + max(found[2], least), flag) for flag in flags or ()]

    def build_extensions(command, original=builder.BuildExtension.build_extensions):
        for extension in command.extensions:
            extension.extra_compile_args = raised(extension.extra_compile_args)
        original(command)

    header = os.path.join(os.path.dirname(builder.__file__), "..", "include", "ATen", "ATen.h")
    least = os.path.exists(header) and stated(header, r"#error C\+\+(\d\d)")
    least = least or stated(builder.__file__, r"std=c\+\+(\d\d)")
    builder.BuildExtension.build_extensions = build_extensions


def complete_operators(builder):
    """Paddle 2 writes the Python functions of a custom operator into an egg, and never into a wheel."""

    def run(command, original=builder.BuildExtension.run):
        original(command)
        utilities = sys.modules["paddle.utils.cpp_extension.extension_utils"]
        for library in (
            () if command.inplace or utilities.CustomOpInfo.instance().empty() else command.get_outputs()
        ):
            stem, suffix = os.path.splitext(library)
            if os.path.exists(library) and not os.path.exists(stem + ".py"):
                utilities.custom_write_stub(os.path.basename(library), stem + ".py")
                os.replace(library, stem + "_pd_" + suffix)

    builder.BuildExtension.run = run


AFTER_IMPORT = {
    "torch.utils.cpp_extension": raise_standard,
    "paddle.utils.cpp_extension.cpp_extension": complete_operators,
}
if CARDS:
    AFTER_IMPORT["torch"] = lambda torch: hasattr(torch, "cuda") and vars(torch.cuda).update(ANSWERS)
    AFTER_IMPORT["paddle"] = lambda paddle: (
        hasattr(paddle, "device") and vars(paddle.device.cuda).update(ANSWERS)
    )


class Watcher:
    def find_spec(self, name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name in AFTER_IMPORT else None
        if spec and spec.loader:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), AFTER_IMPORT[name](module))
        return spec


if SETTINGS["isolated"]:
    own = [n for n, folder in enumerate(sys.path) if folder.endswith(("site-packages", "dist-packages"))]
    del sys.path[min(own, default=len(sys.path)) :]
site.addsitedir(SETTINGS["tools"])
# Last but for PathFinder: the environment's loader must hear of a framework first.
sys.meta_path.insert(sys.meta_path.index(PathFinder), Watcher())
if "stand_ins" in SETTINGS:
    import gpuenv_stand_in

    gpuenv_stand_in.install(SETTINGS, ANSWERS)
