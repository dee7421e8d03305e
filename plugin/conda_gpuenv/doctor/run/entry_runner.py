"""Runs a project's import statements, on the environment's Python, 3.6 or later.

Each statement gets a line in the answers: null, or what its error says.
"""

import contextlib
import ctypes
import faulthandler
import json
import os
import runpy
import sys
import traceback
from importlib.machinery import SourceFileLoader

NEW_USER, NEW_NETWORK = 0x10000000, 0x40000000


def leave_the_network() -> None:
    """An import that downloads weights must not. Linux lets a process go, if need be as its own root."""
    if sys.platform == "linux":
        unshare, user, group = ctypes.CDLL(None).unshare, os.getuid(), os.getgid()
        if unshare(NEW_NETWORK) and not unshare(NEW_USER | NEW_NETWORK):
            maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
            for name, text in maps.items():
                with contextlib.suppress(OSError), open(f"/proc/self/{name}", "w") as file:
                    file.write(text)
    for name in ("http_proxy", "https_proxy", "all_proxy"):  # for the systems that do not
        os.environ[name] = os.environ[name.upper()] = "http://127.0.0.1:0"
    os.environ.update(no_proxy="", NO_PROXY="", HF_HUB_OFFLINE="1")


def keep_bytecode_inside() -> None:
    """The environment's is worth keeping, and the project's would land in the user's folder."""
    write, prefix = SourceFileLoader.set_data, os.path.join(sys.prefix, "")

    def set_data(self: SourceFileLoader, path: str, data: bytes, **options: int) -> None:
        if path.startswith(prefix):
            write(self, path, data, **options)

    SourceFileLoader.set_data = set_data  # type: ignore[method-assign, assignment]
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"  # for the processes that an import starts


def main(helper: str, job: str, seconds: str, answers: str) -> None:
    describe = runpy.run_path(helper)["describe"]
    with open(job) as file:
        (folder, *search_path), statements = json.load(file)
    del sys.argv[1:]
    leave_the_network()
    keep_bytecode_inside()
    os.chdir(folder)
    sys.path[:1] = search_path
    with open(answers, "w", buffering=1) as file:
        for statement in statements:
            faulthandler.dump_traceback_later(float(seconds), exit=True)
            try:
                exec(statement, {})
            except BaseException as error:
                file.write(json.dumps({**describe(error), "output": traceback.format_exc()}) + "\n")
            else:
                file.write("null\n")
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
