"""Source packages with CUDA code: what their plans hold, what their builds see, and what must come out."""

import pytest

from support.fakes import put
from support.native import shared_library
from support.sandbox import codes
from support.sources import add_setuptools, commit, setup_py
from support.workspace import AMPERE, names, said

SPEC = 'frameworks.torch = "*"\ndependencies.pip = ["./project"]\n'
IMPORTS = "import os, torch\nfrom torch.utils.cpp_extension import *\n"
# It "compiles" by copying the library that a test has put beside the sources.
BUILDER = """
import os, shutil
from setuptools import Extension
from setuptools.command.build_ext import build_ext
CUDA_HOME, DEFAULT = os.environ.get("CUDA_HOME"), "-std=c++20"
def CUDAExtension(name, sources, **options):
    return Extension(name, [], **options)
class BuildExtension(build_ext):
    def build_extensions(self):
        for extension in self.extensions:
            os.makedirs(self.build_lib, exist_ok=True)
            shutil.copy("compiled", os.path.join(self.build_lib, "kernels.so"))
            with open(os.path.join(self.build_lib, "flags.py"), "w") as file:
                file.write("FLAGS = %r" % extension.extra_compile_args)
"""


@pytest.fixture
def space(workspace):
    workspace.split_cuda("12.8").torch("2.8.0", "12.8")
    workspace.channel.add("cuda-nvcc", "12.8.93", {"bin/nvcc": ""}, depends=["cuda-version 12.8.*"])
    add_setuptools(workspace)
    workspace.project = workspace.sandbox.folder / "project"
    return workspace


def extension(space, condition="True", code="", cubins=("86",), flags="[]", **keys):
    modules = f"[CUDAExtension('kernels', ['k.cu'], extra_compile_args={flags})] if {condition} else []"
    script = setup_py(
        "lab", IMPORTS + code, ext_modules=modules, cmdclass="{'build_ext': BuildExtension}", **keys
    )
    compiled = shared_library("kernels.so", cubins=cubins)
    put(space.project, {"setup.py": script, "lab.py": "", "k.cu": "", "compiled": compiled})


def create(space, header=""):
    """With a PyTorch that has a builder and sees no card."""
    files = {
        "torch/__init__.py": "from torch import cuda, version",
        "torch/cuda.py": "def is_available(): return False",
        "torch/utils/__init__.py": "",
        "torch/utils/cpp_extension.py": BUILDER,
        "torch/include/ATen/ATen.h": header,
    }
    space.torch("2.8.0", "12.8", files=files)
    return space.run("create", "-f", space.spec(SPEC), "-p", space.prefix, "-y", "--no-check", *AMPERE)


def test_kernels_that_are_compiled_only_on_request_need_no_nvcc(space):
    extension(space, "os.getenv('LAB_EXT') == 'True'")
    assert space.plan(SPEC)["toolchain"] is None
    assert space.plan(SPEC + 'variables.LAB_EXT = "True"')["toolchain"]


def test_kernels_that_are_shipped_as_data_need_no_nvcc(space):
    put(space.project, {"setup.py": setup_py("lab"), "lab.py": "", "ops/k.cu": ""})
    assert space.plan(SPEC)["toolchain"] is None


def test_a_script_may_ask_nvcc_and_the_card_for_its_metadata(space):
    space.wheel("cuda128-sm86", "1"), space.wheel("other", "1")
    code = """import subprocess
release = subprocess.check_output([CUDA_HOME + "/bin/nvcc", "-V"], text=True).split("release ")[1][:4]
assert release == torch.version.cuda
helper = "cuda%s-sm%d%d" % (release.replace(".", ""), *torch.cuda.get_device_capability())"""
    extension(space, code=code, install_requires="[helper, 'torch==' + torch.__version__]")
    url = commit(space, space.project)
    plan = space.plan(f'frameworks.torch = "*"\ndependencies.pip = ["{url}"]')
    assert {"lab", "cuda128-sm86"} <= set(names(plan))
    assert plan["toolchain"]


def test_a_script_that_fails_beside_the_stand_in_refuses_no_plan(space):
    extension(space, code="assert torch.ones(1).sum() == 1")
    assert "lab cannot state its requirements" in said(space.ok("plan", "-f", space.spec(SPEC), *AMPERE))


def test_what_only_the_real_build_can_tell_is_installed_without_a_warning(space):
    space.wheel("late", "1")
    extension(space, code="assert 'site-packages' in torch.__file__", install_requires="['late']")
    answer = create(space)
    assert (codes(answer, "warning"), "late" in names(answer["plans"][0])) == ([], True)


def test_a_build_sees_the_targets_card(space):
    extension(space, "torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)")
    assert create(space)["success"]
    assert list(space.prefix.glob("lib/*/site-packages/kernels.so"))
    assert space.output("import torch; print(torch.cuda.is_available())") == "False"


@pytest.mark.parametrize(("cubins", "code"), [((), "cpu-build"), (("70",), "gpu-unsupported")])
def test_a_cuda_build_without_kernels_for_the_card_is_an_error(space, cubins, code):
    extension(space, cubins=cubins)
    assert codes(create(space)) == [code]
    assert not space.prefix.exists()


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("#error C++17 or later", "-std=c++17 -std=gnu++17 -std=c++23"),
        ("", "-std=c++20 -std=gnu++20 -std=c++23"),
    ],
)
def test_a_standard_that_the_headers_reject_is_raised(space, header, expected):
    extension(space, flags="{'nvcc': ['-std=c++14', '-std=gnu++17', '-std=c++23']}")
    answer = create(space, header)
    assert answer["success"], said(answer)
    assert space.output("import flags; print(*flags.FLAGS['nvcc'])") == expected


def test_a_build_is_told_not_to_download_a_wheel(space):
    extension(space, code="assert os.getenv('LAB_FORCE_BUILD') == 'TRUE' or 'my env' not in CUDA_HOME")
    assert create(space)["success"]


def test_a_cuda_without_nvcc_gives_way_to_one_that_has_it(space):
    space.torch("2.9.0", "13.0")
    extension(space)
    assert space.plan(SPEC)["cuda"] == "12.8"


def test_an_extension_that_only_links_cuda_needs_no_kernels(space):
    extension(space, cubins=())
    (script := space.project / "setup.py").write_text(script.read_text().replace("k.cu", "k.cpp"))
    assert create(space)["plans"][0]["toolchain"]
