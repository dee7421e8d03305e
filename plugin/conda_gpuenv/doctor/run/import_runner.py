"""Imports packages until one fails. It runs on the environment's Python, 3.6 or later.

Each package gets a line in the answers: null, or what its error says about the files involved.
Another file gets the names that the imports looked for, found or not.
"""

import faulthandler
import gc
import importlib
import json
import os
import re
import subprocess
import sys
import traceback
from collections.abc import Iterator

HELPER_SECONDS = 5  # after that, what is left to it is imported in its turn


def describe(error: BaseException) -> "dict[str, object]":
    frames = traceback.extract_tb(error.__traceback__)
    while error.__cause__:  # lazy modules wrap the real error
        error = error.__cause__
        frames += traceback.extract_tb(error.__traceback__)
    files = [frame.filename for frame in frames]
    files += re.findall(r'File "([^"]+)", line', str(error))  # a compiler's, as TorchScript is
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    # The module that lacks the name or the submodule is in no frame.
    imported = re.search(r"import name '(\w+)' from '([\w.]+)'", str(error))
    used = re.search(r"^module '([\w.]+)' has no attribute '(\w+)'", str(error))
    module, name = (missing or "").rpartition(".")[::2]
    module, name = imported.group(2, 1) if imported else used.group(1, 2) if used else (module, name)
    files.append(getattr(sys.modules.get(module), "__file__", None) or getattr(error, "path", None) or "")
    return {
        "error": traceback.format_exception_only(type(error), error)[-1],
        "files": list(map(str, files)),
        "lines": [frame.lineno for frame in frames],
        "missing": missing,
        "lacking": [module, name] if module else [],
    }


class Witness:
    """A finder that finds nothing, and notes what it is asked for."""

    def __init__(self) -> None:
        self.names = set(sys.modules)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self.names.add(name)

    def find_distributions(self, context: object = None) -> "Iterator[object]":
        self.names.add(getattr(context, "name", None) or "")
        return iter(())  # before 3.10, `next` is called on it


def main(packages: str, seconds: str, answers: str, probed: str, *helper: str) -> None:
    """`helper` is a command that imports other packages meanwhile."""
    del sys.argv[1:]  # some packages parse them
    gc.set_threshold(100000)  # at the default, collections take a fifth of an import's time
    beside = helper and subprocess.Popen(helper, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    witness = Witness()
    sys.meta_path.insert(0, witness)
    with open(answers, "w", buffering=1) as file:
        for modules in json.loads(packages):
            # This watchdog also ends an import that hangs in compiled code.
            faulthandler.dump_traceback_later(float(seconds), exit=True)
            try:
                for module in modules:
                    importlib.import_module(module)
            except BaseException as error:
                traceback.print_exc()
                file.write(json.dumps(describe(error)) + "\n")
                break
            file.write("null\n")
    faulthandler.cancel_dump_traceback_later()
    with open(probed, "a") as file:
        print(*{name.partition(".")[0] for name in list(witness.names)}, file=file)
    if beside:
        try:
            beside.wait(HELPER_SECONDS)
        except subprocess.TimeoutExpired:
            beside.kill()
    sys.stderr.flush()
    os._exit(0)  # without waiting for the threads that an import began


if __name__ == "__main__":
    main(*sys.argv[1:])
