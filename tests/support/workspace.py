"""A channel and an index stocked with small stand-ins, and `conda gpuenv` run on them in this process."""

import json

from conda.base.context import reset_context
from conda.core.package_cache_data import PackageCacheData
from conda.core.subdir_data import SubdirData

from conda_gpuenv.cli import main
from support import fakes
from support.native import shared_library
from support.packages import LINUX_WHEEL, SITE_PACKAGES

AMPERE = ("--gpu", "RTX 3060", "--driver", "580")
PASCAL = ("--gpu", "GTX 1060", "--driver", "580")
MODERN = ("75", "80", "86", "90")


def names(plan, manager=None):
    return {p["name"]: p["version"] for p in plan["packages"] if manager in (None, p["manager"])}


def own(workspace, *command):
    return workspace.ok(*command, "-p", workspace.prefix, "-y")


def said(answer):
    return "\n".join(f"{finding['message']}\n{finding['hint']}" for finding in answer["findings"])


class Workspace:
    def __init__(self, sandbox, capsys):
        self.sandbox, self.channel, self.index = sandbox, sandbox.channel, sandbox.index
        self.prefix = sandbox.folder / "my env"
        self._capsys = capsys
        self.channel.add_python()

    def python_package(self, name, version, *, module=None, depends=(), **options):
        module = module or name
        metadata = f"Metadata-Version: 2.1\nName: {module}\nVersion: {version}\n"
        files = {
            f"{SITE_PACKAGES}/{module}/__init__.py": "",
            f"{SITE_PACKAGES}/{module}-{version}.dist-info/METADATA": metadata,
        }
        self.channel.add(name, version, files, depends=["python", *depends], **options)

    def wheel(self, name, version, *requires, **options):
        files = {f"{name.replace('-', '_')}/__init__.py": f"VERSION = {version!r}"}
        return self.index.add(name, version, files, requires=requires, **options)

    def cuda_11(self):
        """All that Paddle 2 needs of conda."""
        add = self.channel.add
        runtime = fakes.plain_libraries("lib", ["libcudart.so.11.0"])
        add("cudatoolkit", "11.8.0", fakes.toolkit() | runtime)
        add("cudnn", "8.9.7.29", fakes.cudnn("lib", unversioned=True), depends=["cudatoolkit 11.*"])
        add("nccl", "2.20.5", fakes.plain_libraries("lib", ["libnccl.so.2"]), depends=["cudatoolkit 11.*"])
        add("libstdcxx-ng", "14.1.0")
        add("libgomp", "14.1.0")
        self.channel.add("pip", "25.1", depends=["python", "setuptools"])
        self.python_package("setuptools", "80.0")
        for version in ("1.26.4", "2.2.0"):
            self.python_package("numpy", version)
        return self

    def split_cuda(self, *releases):
        """conda's packages from CUDA 12 on; only the runtime holds a file."""
        for release in releases:
            major = release.partition(".")[0]
            self.channel.add("cuda-version", release, constrains=[f"__cuda >={major}"])
            runtime = fakes.plain_libraries("lib", [f"libcudart.so.{major}"])
            tied = [f"cuda-version {release}.*"]
            self.channel.add("cuda-cudart", f"{release}.1", runtime, depends=tied)
            for name in ("libcublas", "libcufft", "libcurand", "libcusolver", "libcusparse", "cuda-nvrtc"):
                self.channel.add(name, f"{release}.1", depends=tied)
        return self

    def paddle(self, version="2.6.2", cubins=fakes.CARDS, index=None, **options):
        options = {"tag": LINUX_WHEEL, "requires": ["numpy>=1.13"], **options}
        return (index or self.index).add("paddlepaddle-gpu", version, fakes.paddle(cubins), **options)

    def torch(self, version, cuda="12.8", cubins=MODERN, index=None, requires=(), exports="", **options):
        """A wheel that pins NVIDIA's runtime wheel, as PyPI's do."""
        major = cuda.partition(".")[0]
        runtime = "nvidia-cuda-runtime" + f"-cu{major}" * (major != "13")
        library = fakes.plain_libraries("nvidia/cuda_runtime/lib", [f"libcudart.so.{major}"])
        self.index.add(runtime, f"{cuda}.1", library, tag=LINUX_WHEEL)
        if not (self.index.folder / "numpy").exists():
            self.wheel("numpy", "2.2.0")
        files = {
            "torch/__init__.py": "",
            "torch/version.py": f"cuda = '{cuda}'\n",
            "torch/lib/libtorch_cuda.so": shared_library("libtorch_cuda.so", cubins=cubins),
        }
        if exports:
            files["torch/lib/libtorch_cpu.so"] = shared_library("libtorch_cpu.so", exports)
        files |= options.pop("files", {})
        requires = [f"{runtime}=={cuda}.1", *requires]
        return (index or self.index).add(
            "torch", version, files, requires=requires, tag=LINUX_WHEEL, **options
        )

    def spec(self, text, name="spec.toml"):
        return self.sandbox.write(name, text)

    def text(self, *arguments):
        """The exit status, and all that was printed."""
        reset_context()
        SubdirData._cache_.clear()
        PackageCacheData.clear()
        self._capsys.readouterr()
        status = main(list(map(str, arguments)))
        return status, self._capsys.readouterr()

    def run(self, *arguments):
        status, printed = self.text(*arguments, "--json")
        answer = json.loads(printed.out)
        assert answer["success"] == (status == 0)
        return answer

    def ok(self, *arguments):
        answer = self.run(*arguments)
        assert answer["success"], said(answer)
        return answer

    def plan(self, text, machine=AMPERE):
        return self.ok("plan", "-f", self.spec(text), *machine)["plans"][0]

    def refusal(self, text, machine=AMPERE):
        answer = self.run("plan", "-f", self.spec(text), *machine)
        assert not answer["success"]
        return answer["findings"][0]["code"], said(answer)

    def create(self, text, machine=AMPERE):
        return self.ok("create", "-f", self.spec(text), "-p", self.prefix, "-y", *machine)

    def from_lock(self, *flags):
        return self.run("create", "--lock", "spec.lock", "-p", self.prefix, "-y", *flags)

    def output(self, code):
        return self.sandbox.run(self.prefix / "bin/python", "-c", code, check=True).stdout.strip()
