"""All that a framework needs before its import: its libraries, and the way to its tools."""

import json
import os
import re
from collections.abc import Callable
from typing import Any

from .layout import CHOOSER, LIBDEVICE, Layout
from .variables import set_for_process, set_for_python, undo_inherited

_XLA_FOLDER = re.compile(r"""--xla_gpu_cuda_data_dir=("(\\.|[^"\\])*"|'[^']*'|\S*)""")


def prepare(framework: str, tell: "Callable[[str], None]") -> None:
    """Set the variables and load the libraries of `framework`. `tell` gets a line for each library."""
    here = os.path.dirname(os.path.abspath(__file__))
    with open(os.path.join(here, "settings.json"), encoding="utf-8") as file:
        settings = json.load(file)
    site_packages = os.path.dirname(here)
    prefix = os.path.normpath(os.path.join(site_packages, settings["prefix"]))
    undo_inherited()
    if os.path.exists(os.path.join(prefix, CHOOSER)):
        from .linux import load_compat_driver

        load_compat_driver(prefix, tell)
    if framework in settings["frameworks"]:
        _prepare_gpu(framework, settings, prefix, site_packages, tell)
    if framework in settings["system"]:
        from .system import supply

        supply(prefix, settings["system"][framework], tell)


def _prepare_gpu(
    framework: str, settings: "dict[str, Any]", prefix: str, site_packages: str, tell: "Callable[[str], None]"
) -> None:
    own = settings["frameworks"][framework]
    layout = Layout(prefix, site_packages, settings["patterns"], os.name == "nt", own["conda_first"])
    # Like the libraries, these beat what another environment or a profile left; the spec's beat them.
    from_spec = [name for name in settings["variables"] if name in os.environ]
    for name, value in layout.toolkit_variables(own["components"]).items():
        if name not in from_spec:
            set_for_python(name, value)  # CuPy and the extension builders read os.environ
    if "ptxas" in own["components"] and "XLA_FLAGS" not in from_spec:
        _point_xla_at_libdevice(layout)

    if layout.windows:
        from . import windows

        windows.load(layout, own["components"], tell)
    else:
        from . import linux

        linux.load(layout, own["components"], own["links"], tell)


def _point_xla_at_libdevice(layout: Layout) -> None:
    folder = layout.toolkit_with(LIBDEVICE)
    flags = _XLA_FOLDER.sub("", os.environ.get("XLA_FLAGS", "")).strip()
    # Anything but flags names a file of them.
    if folder is None or (flags and not flags.startswith("-")):
        return
    quoted = re.sub(r'["\\]', r"\\\g<0>", folder)
    set_for_process("XLA_FLAGS", f'{flags} --xla_gpu_cuda_data_dir="{quoted}"'.strip())
