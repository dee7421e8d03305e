"""The model of glibc's loader, held to what LD_DEBUG=libs says that the real one does."""

import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from conda_gpuenv.doctor.loading.loader import LinuxProcess, Route
from support.native import shared_library

HOST = """
#include <dlfcn.h>
int main(int count, char **words) {
  void *module = dlopen(words[1], RTLD_NOW);
  if (module) ((void (*)(char *)) dlsym(module, "ask"))(words[2]);
}
"""
# The volatile keeps dlopen from becoming a tail call, which would make the host its caller.
MODULE = "#include <dlfcn.h>\nvoid ask(char *name) { void *volatile handle = dlopen(name, RTLD_NOW); }"
FOLDERS = ("a", "b", "c")


def tag(kind, folder):
    style = {"rpath": "disable", "runpath": "enable"}
    return (f"-Wl,--{style[kind]}-new-dtags,-rpath,$ORIGIN/../{folder}",) if kind else ()


@cache
def host(flags):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["gcc", "-o", "host", "-xc", "-", *flags], input=HOST, text=True, cwd=folder, check=True
        )
        return Path(folder, "host").read_bytes()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755)
    return path


def really_loaded(program, module, name, path):
    env = {"LD_DEBUG": "libs", "LD_LIBRARY_PATH": ":".join(map(str, path))}
    log = subprocess.run([program, module, name], env=env, capture_output=True, text=True).stderr
    return {Path(file).resolve() for file in re.findall(r"calling init: (.*)", log)}


def modelled(program, module, name, path):
    """A file whose links do not all resolve is unloaded again, with all that came with it."""
    process = LinuxProcess(program, path)
    kept = process.loaded
    loaded = process.load(module)
    if all(request.answer for request in process.requests):
        kept = process.loaded
        process.open(name, loaded)
    if all(request.answer for request in process.requests):
        kept = process.loaded
    return {loaded.path.resolve() for loaded in kept}


def tags(folder):
    return st.sampled_from([None, "rpath", "runpath"]).map(lambda kind: tag(kind, folder))


places = st.lists(st.sampled_from(FOLDERS), unique=True, min_size=1)


@settings(max_examples=250)
@given(
    flags=st.tuples(tags("a"), tags("b"), tags("c"), tags("b")),
    copies=st.tuples(places, places, places, places),
    path=st.lists(st.sampled_from([*FOLDERS, "links"]), unique=True),
    name=st.sampled_from(["libopened.so.1", "libopened.so", "libdeep.so.1"]),
)
def test_the_model_loads_what_the_real_loader_loads(tmp_path_factory, flags, copies, path, name):
    root = tmp_path_factory.mktemp("tree")
    program = put(root / "bin/host", host(flags[0]))
    content = shared_library("module.so", MODULE, needs=("liblinked.so.1",), flags=flags[1])
    module = put(root / "module/module.so", content)
    libraries = {
        "liblinked.so.1": {"needs": ("libdeep.so.1",), "flags": flags[2]},
        "libdeep.so.1": {},
        "libopened.so.1": {"needs": ("libpart.so.1",), "flags": flags[3]},
        "libpart.so.1": {},
    }
    for (soname, options), folders in zip(libraries.items(), copies, strict=True):
        for folder in folders:
            put(root / folder / soname, shared_library(soname, **options))
    # One level deeper, so that $ORIGIN/.. differs between the link and its target.
    (root / "far/links").mkdir(parents=True)
    (root / "far/links/libopened.so").symlink_to(root / copies[2][0] / "libopened.so.1")
    path = [root / ("far/links" if folder == "links" else folder) for folder in path]

    assert modelled(program, module, name, path) == really_loaded(program, module, name, path)
    shutil.rmtree(root)


def test_a_library_for_another_processor_is_passed_over(tmp_path):
    program = put(tmp_path / "bin/host", host(()))
    module = put(tmp_path / "module.so", shared_library("module.so", MODULE))
    native = shared_library("libopened.so.1")
    put(tmp_path / "arm/libopened.so.1", native[:18] + b"\xb7\x00" + native[20:])
    right = put(tmp_path / "native/libopened.so.1", native)
    arguments = (program, module, "libopened.so.1", [tmp_path / "arm", tmp_path / "native"])

    assert right in really_loaded(*arguments)
    assert modelled(*arguments) == really_loaded(*arguments)


def test_the_system_answers_last(tmp_path):
    process = LinuxProcess(put(tmp_path / "host", host(())), [tmp_path])
    assert {request.name: request.answer.route for request in process.requests}["libc.so.6"] is Route.SYSTEM
