"""Our patches of conda's transaction code. No setting or plugin hook reaches these names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from conda.activate import PosixActivator
from conda.common.compat import on_win
from conda.core import link, portability
from conda.core.portability import binary_replace
from conda.utils import wrap_subprocess_call

from conda_gpuenv.prefix.environment import Environment

_ACTIVATION = re.compile(r'\Aeval "\$\(.* shell\.posix hook\)"\nconda activate .*\n')


def _activation_holds_values(prefix: str) -> bool:
    """Whether it would set, save or restore an environment's own variables. No secret may reach a file."""
    has_own = Environment(Path(prefix)).config_vars or Path(prefix, "etc/conda/env_vars.d").exists()
    return bool(has_own) or any(name.startswith("__CONDA_SHLVL_") for name in os.environ)


def _activated_here(root_prefix: str, prefix: str, *arguments: Any) -> tuple[str, list[str]]:
    """conda's wrapper of a link script, with the output of the conda commands that it would start."""
    wrapper, command = wrap_subprocess_call(root_prefix, prefix, *arguments)
    if _activation_holds_values(prefix):
        return wrapper, command
    activator = PosixActivator()
    activator.env_name_or_prefix, activator.stack = prefix, False
    code = f"{activator.hook(auto_activate=False)}\n{activator.activate()}"
    text = Path(wrapper).read_text(encoding="utf-8")
    Path(wrapper).write_text(_ACTIVATION.sub(lambda _: code, text), encoding="utf-8")
    return wrapper, command


def _replaced_if_there(data: bytes, search: bytes, *arguments: Any, **options: Any) -> Any:
    return binary_replace(data, search, *arguments, **options) if search in data else data


@contextmanager
def patched_conda(entries: Mapping[str, Any]) -> Iterator[None]:
    """`entries` are the package cache's records, by name."""
    patches: dict[tuple[object, str], object] = {
        # conda would read every package cache, then link the first entry of that name, whatever its hash.
        (link, "PackageCacheData"): SimpleNamespace(get_entry_to_link=lambda record: entries[record.name]),
        # conda would turn Ctrl-C into an error that some of its steps ignore.
        (link, "signal_handler"): nullcontext,
        # A reporter plugin cannot silence one transaction: conda keeps the first that it has used.
        (link, "get_spinner"): nullcontext,
    }
    if not on_win:
        # conda would start itself three times for each link script.
        patches[link, "wrap_subprocess_call"] = _activated_here
        # conda would run a regular expression over each binary for five encodings of the prefix.
        patches[portability, "binary_replace"] = _replaced_if_there
    with ExitStack() as stack:
        for (module, name), value in patches.items():
            stack.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, value)
        yield
