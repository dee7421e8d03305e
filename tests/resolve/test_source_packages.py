"""Planning for packages of which there is only the source."""

import tarfile

import pytest

from conda_gpuenv.indexes.network import Network
from conda_gpuenv.indexes.settings import read_pip_settings
from conda_gpuenv.models.findings import Code
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.sources.declared import read_source
from support.harness import refusal
from support.sources import add_setuptools
from support.workspace import names

TORCH = 'frameworks.torch = "*"\n'
NVCC = 'cuda.components = ["nvcc"]\n'
EXTENSION = """
import torch
from setuptools import setup
from torch.__config__ import parallel_info
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CUDAExtension

assert CUDA_HOME and torch.cuda.get_device_capability() >= (8, 0) and "OpenMP" not in parallel_info()
setup(
    name="kernels",
    version="1",
    install_requires=["helper", "torch>=" + torch.__version__],
    ext_modules=[CUDAExtension("kernels", ["k.cu"])],
    cmdclass={"build_ext": BuildExtension.with_options(use_ninja=False)},
)
"""


def folder_of(sandbox, files):
    for name, text in files.items():
        sandbox.write(f"project/{name}", text)
    return sandbox.folder / "project"


def sdist_of(sandbox, files):
    (sandbox.folder / "links").mkdir()
    with tarfile.open(archive := sandbox.folder / "links/kernels-1.tar.gz", "w:gz") as tar:
        tar.add(folder_of(sandbox, files), "kernels-1")
    return archive


def package_of(sandbox, kind, files):
    if kind == "sdist":
        return PipPackage("kernels", "1", kind, url=sdist_of(sandbox, files).as_uri())
    if kind == "directory":
        return PipPackage("kernels", "1", kind, url=str(folder_of(sandbox, files)))
    folder = folder_of(sandbox, {f"inner/{name}": text for name, text in files.items()})
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "-m", "One"]):
        sandbox.run(*git, *command, check=True)
    head = sandbox.run(*git, "rev-parse", "HEAD").stdout.strip()
    return PipPackage("kernels", "1", kind, url=f"git+{folder.as_uri()}@{head}#subdirectory=inner")


@pytest.mark.parametrize("kind", ["sdist", "git", "directory"])
@pytest.mark.parametrize(
    ("files", "compiles", "frameworks"),
    [
        ({"setup.py": "try:\n    import torch\n", "csrc/k.cu": ""}, True, ("torch",)),
        ({"pyproject.toml": 'build-system.requires = ["Torch>=2"]'}, False, ("torch",)),
        ({"setup.py": "CUDAExtension('k', ['submodule/k.cu'])"}, True, ()),
        ({"pyproject.toml": "[", "examples/k.cu": "", ".venv/k.cu": "", "k.py": "import torch"}, False, ()),
    ],
)
def test_a_source_shows_what_its_build_needs(sandbox, kind, files, compiles, frameworks):
    source = read_source(Network(read_pip_settings()), package_of(sandbox, kind, files))
    assert (source.compiles_cuda, source.frameworks) == (compiles, frameworks)


def test_a_damaged_sdist_is_named(sandbox):
    package = PipPackage("k", "1", "sdist", "k-1.tar.gz", url=sandbox.write("k-1.tar.gz", "text").as_uri())
    finding = refusal(read_source, Network(read_pip_settings()), package)
    assert (finding.code, "k-1.tar.gz" in finding.message) == (Code.INVALID_FILE, True)


@pytest.fixture
def stocked(workspace):
    workspace.split_cuda("12.8").torch("2.8.0", "12.8")
    workspace.channel.add("cuda-nvcc", "12.8.93", depends=["cuda-version 12.8.*"])
    workspace.wheel("helper", "1")
    return workspace


@pytest.mark.parametrize(
    "record",
    [
        {"PKG-INFO": "Name: kernels\nRequires-Dist: helper\nRequires-Dist: absent; extra == 'x'\n"},
        {
            "k.egg-info/PKG-INFO": "",
            "k.egg-info/requires.txt": "helper\n[x]\nabsent\n[:os_name=='nt']\nabsent",
        },
    ],
)
def test_an_sdist_that_imports_its_framework_is_planned_from_its_own_record(stocked, record):
    sdist_of(stocked.sandbox, {"setup.py": "import torch\nraise SystemExit('no card')", **record})
    plan = stocked.plan(TORCH + 'dependencies.pip = ["kernels"]\nsources.find-links = ["links"]')
    assert {"kernels", "helper"} <= set(names(plan))


def test_any_other_sdist_that_fails_is_refused_before_the_install(stocked):
    add_setuptools(stocked)
    sdist_of(stocked.sandbox, {"setup.py": "raise SystemExit('no pg_config')", "k.egg-info/PKG-INFO": ""})
    _, text = stocked.refusal('dependencies.pip = ["kernels"]\nsources.find-links = ["links"]')
    assert "no pg_config" in text


def test_an_sdist_that_needs_an_older_python_than_condas_is_planned_for_that_python_only(stocked):
    add_setuptools(stocked)
    stocked.channel.add("python", "3.8.20", build="0_cpython")
    script = "raise ModuleNotFoundError(\"No module named 'imp'\")"
    sdist_of(stocked.sandbox, {"setup.py": script, "PKG-INFO": "Name: kernels\nRequires-Dist: helper\n"})
    text = 'dependencies.pip = ["kernels"]\nsources.find-links = ["links"]\n'
    assert names(stocked.plan(text)).items() >= {"python": "3.8.20", "kernels": "1", "helper": "1"}.items()
    assert "No module named 'imp'" in stocked.refusal(text + 'python = ">=3.12"')[1]


@pytest.mark.parametrize("requires", [None, '["setuptools", "torch==2.8.0"]'])
def test_a_folder_that_imports_its_framework_meets_a_stand_in(stocked, requires):
    add_setuptools(stocked)
    settings = {"pyproject.toml": f"build-system.requires = {requires}"} if requires else {}
    folder_of(stocked.sandbox, {"setup.py": EXTENSION, "k.cu": "", **settings})
    plan = stocked.plan(TORCH + 'dependencies.pip = ["./project"]')
    assert {"kernels", "helper"} <= set(names(plan))


def test_a_folder_that_imports_pkg_resources_gets_a_setuptools_that_has_it(stocked):
    add_setuptools(stocked, "81.0", {"pkg_resources/__init__.py": ""})
    add_setuptools(stocked, "82.0")
    script = "import pkg_resources, setuptools\nsetuptools.setup(name='kernels', version='1')"
    folder_of(stocked.sandbox, {"setup.py": script})
    assert "kernels" in names(stocked.plan('dependencies.pip = ["./project"]'))


@pytest.mark.parametrize(
    ("installer", "error"),
    [
        ("uv", "error in kernels setup command: use_2to3 is invalid."),
        ("pip", "error in kernels setup command: use_2to3 is invalid."),
        ("uv", "File 'numpy/distutils/mingw32ccompiler.py': No module named 'distutils.msvccompiler'"),
    ],
)
def test_an_old_sdist_is_planned_and_built_with_a_setuptools_of_its_time(workspace, installer, error):
    add_setuptools(workspace, "57.0", {"from_2021.py": ""})
    add_setuptools(workspace, "82.0")
    script = f"""
import importlib.util, setuptools
if not importlib.util.find_spec("from_2021"):
    raise SystemExit({error!r})
setuptools.setup(name="kernels", version="1", py_modules=["kernels"])
"""
    files = {"setup.py": script, "kernels.py": "built = 1", "kernels.egg-info/PKG-INFO": "Name: kernels"}
    links = sdist_of(workspace.sandbox, files).parent
    spec = workspace.spec(f'dependencies.pip = ["kernels"]\nsources.find-links = ["{links.as_uri()}"]')
    workspace.ok("create", "-f", spec, "-p", workspace.prefix, "-y", "--cpu", "--installer", installer)
    assert workspace.output("import kernels; print(kernels.built)") == "1"


def test_nvcc_brings_its_tools_and_shows_as_the_toolchain(stocked):
    for name in ("cmake", "ninja", "gxx", "libcusparse-dev"):
        stocked.channel.add(name, "1")
    assert stocked.plan(TORCH)["toolchain"] is None
    plan = stocked.plan(TORCH + NVCC)
    assert plan["toolchain"] == {"nvcc": "12.8.93", "gpus": ["8.6"]}
    assert {"cmake", "ninja", "gxx"} <= set(names(plan))
    assert "libcusparse-dev" not in names(plan)  # NVIDIA's wheels hold the headers
    assert "libcusparse-dev" in names(stocked.plan('cuda.components = ["nvcc", "cusparse"]'))


@pytest.mark.parametrize(("cuda", "gcc"), [("12.1", "11.4"), ("12.4", "12.4")])
def test_an_early_nvcc_12_gets_the_gcc_with_which_it_parses_pybind11(workspace, cuda, gcc):
    workspace.split_cuda(cuda)
    workspace.channel.add("cuda-nvcc", f"{cuda}.1", depends=["gxx_linux-64"])
    for version in ("11.4", "12.4"):
        workspace.channel.add("gxx_linux-64", version)
    assert names(workspace.plan(f'cuda.version = "{cuda}"\n' + NVCC))["gxx_linux-64"] == gcc


def test_the_plan_shows_what_an_nvcc_older_than_the_card_compiles_for(workspace):
    workspace.channel.add("cudatoolkit", "11.7.0")
    workspace.channel.add("cudatoolkit-dev", "11.7.0")
    workspace.channel.add("gxx_linux-64", "11.2")
    spec = workspace.spec('cuda.version = "11.7"\n' + NVCC)
    _, printed = workspace.text("plan", "-f", spec, "--gpu", "RTX 4090", "--driver", "580")
    assert "compiles for sm_86" in printed.out


def test_a_cuda_without_nvcc_is_a_toolchain_mismatch(workspace):
    workspace.cuda_11().paddle()
    code, text = workspace.refusal('frameworks.paddle = "*"\n' + NVCC)
    assert (code, "no nvcc for CUDA 11.8" in text) == ("toolchain-mismatch", True)
