"""Environments for the doctor, made of small real libraries. Their Paddle loads as the real one does."""

import json
import os
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

from conda_gpuenv.doctor.examine import examine, with_runs
from conda_gpuenv.machine.targets import describe_machine
from conda_gpuenv.models.findings import Severity
from support.native import shared_library
from support.packages import SITE_PACKAGES, Link, make_wheel

CARDS = ("61", "70", "75", "80", "86")
# What CUDA 11 offers, by NVIDIA's wheel.
CUDA_11 = {
    "cublas": ("libcublas.so.11", "libcublasLt.so.11"),
    "cufft": ("libcufft.so.10",),
    "curand": ("libcurand.so.10",),
    "cusolver": ("libcusolver.so.11",),
    "cusparse": ("libcusparse.so.11",),
    "cuda_nvrtc": ("libnvrtc.so.11.2",),
}
_ASK = """
#include <dlfcn.h>
int ask(char *library, char *name) {
  void *handle = dlopen(library, RTLD_NOW);
  return handle ? ((int (*)(void)) dlsym(handle, name))() : 0;
}
"""
_PADDLE = """
import ctypes, os
core = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "base", "libpaddle.so"))
def cudnn_version():
    return core.ask(b"libcudnn.so", b"cudnnGetVersion") or None
"""


def runpath(folders):
    return (f"-Wl,--enable-new-dtags,-rpath,{folders}",)


def machine(*gpus, driver=None, glibc=None):
    return describe_machine(name="lab", gpus=gpus, driver=driver, glibc=glibc, where="--")


def paddle(cubins=CARDS, cuda="11.8", cudnn="8.6.0", needs=(), code=_PADDLE):
    """A wheel's files. With no `cubins`, a CPU build's."""
    cuda, cudnn = (cuda, cudnn) if cubins else ("False", "False")
    core = shared_library("libpaddle.so", needs=("libphi.so", *needs), flags=runpath("$ORIGIN/../libs"))
    return {
        "paddle/__init__.py": code,
        "paddle/version/__init__.py": f"cuda_version = '{cuda}'\ncudnn_version = '{cudnn}'\n",
        "paddle/base/libpaddle.so": core,
        "paddle/libs/libphi.so": shared_library("libphi.so", _ASK, cubins, flags=runpath("$ORIGIN")),
    }


def cudnn(folder, version="8.9.7", cubins=CARDS, *, unversioned=False):
    """It reports its version, 0 where it would abort, and -1 where its parts are of two releases."""
    major, minor, patch = map(int, version.split(".")[:3])
    number = major * 1000 + minor * 100 + patch
    ops, cnn = (f"libcudnn_{part}{'_infer' * (major == 8)}.so.{major}" for part in ("ops", "cnn"))
    nvrtc = 'dlopen("libnvrtc.so", RTLD_NOW)' if (major, minor) == (8, 6) else "1"
    main = f"""{_ASK.replace("int ask", "static int ask")}
        int cudnnGetVersion(void) {{
          int part = ask("{ops}", "version");
          return !part || !ask("{cnn}", "works") ? 0 : part == {number} ? part : -1;
        }}"""
    works = f"#include <dlfcn.h>\nint works(void) {{ return {nvrtc} != 0; }}"
    libraries = {
        f"libcudnn.so.{major}": shared_library(f"libcudnn.so.{major}", main, flags=runpath("$ORIGIN")),
        ops: shared_library(ops, f"int version(void) {{ return {number}; }}", cubins),
        cnn: shared_library(cnn, works, flags=runpath("$ORIGIN")),
    }
    if not unversioned:
        return {f"{folder}/{name}": content for name, content in libraries.items()}
    files = {}
    for name, content in libraries.items():
        real = f"{name}.{minor}.{patch}"
        files |= {f"{folder}/{real}": content, f"{folder}/{name}": Link(real)}
    return files | {f"{folder}/libcudnn.so": Link(f"libcudnn.so.{major}")}


def plain_libraries(folder, names):
    return {f"{folder}/{name}": shared_library(name) for name in names}


def toolkit(folder="lib"):
    """As conda's cudatoolkit 11 has them, with the unversioned names."""
    names = [name for names in CUDA_11.values() for name in names]
    links = {f"{folder}/{name.partition('.so')[0]}.so": Link(name) for name in names}
    return plain_libraries(folder, names) | links


def nccl(folder, *, new):
    """Only a new one has ncclCommRegister."""
    source = "void ncclAllReduce() {}" + "void ncclCommRegister() {}" * new
    return {f"{folder}/libnccl.so.2": shared_library("libnccl.so.2", source)}


def paddle_that_links_nccl():
    source = "void ncclAllReduce(), ncclCommRegister(); void f() { ncclAllReduce(); ncclCommRegister(); }"
    phi = shared_library("libphi.so", _ASK + source, CARDS, needs=("libnccl.so.2",), flags=runpath("$ORIGIN"))
    return paddle() | {"paddle/libs/libphi.so": phi}


def libstdcxx(last):
    """A libstdc++ whose versions end at GLIBCXX_3.4.`last`."""
    nodes = "".join(f"GLIBCXX_3.4.{n} {{ global: f{n}; }};" for n in range(19, last + 1))
    source = "".join(f"void f{n}(void) {{}}" for n in range(19, last + 1))
    script = Path(os.environ["CONDA_GPUENV_CACHE_DIR"]).with_name(f"versions-{last}")
    script.write_text(nodes)
    return shared_library("libstdc++.so.6", source, flags=(f"-Wl,--version-script,{script}",))


def put(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if isinstance(content, Link):
            path.symlink_to(content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def troubles(examination):
    """The codes of the errors and warnings, the main cause first."""
    found = (finding for finding in examination.findings if finding.severity is not Severity.INFO)
    return list(dict.fromkeys(finding.code.value for finding in found))


def finding(examination, code):
    found = next(finding for finding in examination.findings if finding.code.value == code)
    return f"{found.message} {found.hint}"


class FakeEnvironment:
    """A virtualenv on the tests' own Python; with `conda`, it has conda's records too."""

    def __init__(self, prefix, *, conda=False):
        self.prefix, self.site = prefix, prefix / SITE_PACKAGES
        interpreter = Path(sys.executable).resolve()
        settings = f"home = {interpreter.parent}\nversion = {platform.python_version()}\n"
        if not prefix.exists():
            put(prefix, {"pyvenv.cfg": settings, "bin/python": Link(interpreter)})
            self.site.mkdir(parents=True)
        if conda:
            (prefix / "conda-meta").mkdir()

    def conda(self, name, version, files, *, build="0", depends=()):
        record = json.dumps({"files": list(files), "depends": list(depends)})
        put(self.prefix, {**files, f"conda-meta/{name}-{version}-{build}.json": record})
        return self

    def wheel(self, name, version, files=None, requires=()):
        wheel = make_wheel(self.prefix.parent / "wheels", name, version, files, requires=requires)
        with zipfile.ZipFile(wheel) as archive:
            put(self.site, {member: archive.read(member) for member in archive.namelist()})
        return self

    def with_paddle(self, version="2.6.2", **options):
        self.wheel("numpy", "1.26.4").wheel("setuptools", "70.0")
        return self.wheel("paddlepaddle-gpu", version, paddle(**options))

    def with_conda_libraries(self, cudnn_version="8.9.7", **options):
        self.conda("cudatoolkit", "11.8.0", toolkit())
        files = cudnn("lib", cudnn_version, unversioned=True, **options)
        return self.conda("cudnn", cudnn_version, files, depends=["cudatoolkit >=11.8,<12"])

    def with_library_wheels(self, cudnn_version="8.9.7"):
        for name, libraries in CUDA_11.items():
            version = "11.8.89" if name == "cuda_nvrtc" else "11.0.1"
            self.wheel(f"nvidia-{name}-cu11", version, plain_libraries(f"nvidia/{name}/lib", libraries))
        return self.wheel("nvidia-cudnn-cu11", cudnn_version, cudnn("nvidia/cudnn/lib", cudnn_version))

    def examine(self, *gpus, driver=None, glibc=None, run=False, time_limit=120, **options):
        described = machine(*gpus, driver=driver, glibc=glibc) if gpus else None
        examination = examine(self.prefix, described, **options)
        return with_runs(examination, time_limit) if run else examination

    def python(self, code):
        """What the real loader makes of it: the output, or the last line of the error."""
        done = subprocess.run([self.prefix / "bin/python", "-B", "-c", code], capture_output=True, text=True)
        return (done.stdout or done.stderr).strip().splitlines()[-1]

    def cudnn_version(self):
        return self.python("import paddle; print(paddle.cudnn_version())")
