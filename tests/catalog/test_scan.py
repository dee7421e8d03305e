from dataclasses import replace

import pytest

from conda_gpuenv.models.build import CUDNN, Build
from conda_gpuenv.models.kernels import Kernels
from conda_gpuenv.scan.framework_builds import scan_build
from support.native import shared_library
from support.packages import SITE_PACKAGES, Channel, make_wheel

CORE = "torch/lib/libtorch_cuda.so"
BUILD_INFO = "[('cuda_version', '12.5.1'), ('cudnn_version', '8')]"
EXPECTED = Build(
    "torch", "9.0", "pypi", "linux-64", "12.6", "9.5", Kernels(("50",)), glibc="2.28", bundled=("nvrtc",)
)


def core(**options):
    return shared_library("libtorch_cuda.so", cubins=("80", "90"), **options)


@pytest.fixture
def scan(tmp_path):
    def scan_wheel(files, expected=EXPECTED, **options):
        return scan_build(expected, [make_wheel(tmp_path, "torch", "9.0", files, **options)], ["abc"])

    return scan_wheel


def test_the_files_replace_what_they_speak_of_and_leave_the_rest(scan):
    build = scan({CORE: core()})
    assert (build.evidence, build.identities, build.kernels) == ("measured", ("abc",), Kernels(("80", "90")))
    assert (build.cuda, build.cudnn) == ("12.6", "9.5")
    assert build.glibc != EXPECTED.glibc


@pytest.mark.parametrize(
    ("files", "requires", "versions"),
    [
        ({"torch/version.py": "cuda: Optional[str] = '13.2'\nhip = None"}, [], ("13.2", "9.5")),
        ({"paddle/version.py": "cuda_version  = '11.8'\ncudnn_version = '8.6.0'"}, [], ("11.8", "8.6.0")),
        (
            {"tensorflow/python/platform/build_info.py": BUILD_INFO},
            ["nvidia-cudnn-cu12 (==8.9.4.25) ; extra == 'and-cuda'"],
            ("12.5", "8.9.4.25"),
        ),
        ({"cupy/.data/_wheel.json": '{"cuda": "13.x", "cudnn": {"version": "8.8"}}'}, [], ("13.0", "9.5")),
        ({}, ["nvidia-cuda-runtime-cu12<13.0,>=12.1.105", "nvidia-cudnn-frontend>=1.2"], ("12.1", "9.5")),
        ({}, ["cuda-toolkit[cudart,nvrtc]==13.0.2", "nvidia-cudnn-cu13~=9.19"], ("13.0", "9.19")),
        ({CORE: core(needs=("libcudart.so.10.2", "libcudnn.so.7"))}, [], ("10.2", "7")),
        ({CORE: core(needs=("libcudart.so.11.0",))}, [], ("11.0", "9.5")),
        ({CORE: core(needs=("libcudart.so.12", "libcudnn.so.9"))}, [], ("12.6", "9.5")),
    ],
)
def test_finds_the_cuda_and_cudnn_of_a_wheel(scan, files, requires, versions):
    build = scan({CORE: core(), **files}, requires=requires)
    assert (build.cuda, build.cudnn) == versions


def test_a_conda_build_is_read_across_its_packages(tmp_path):
    channel = Channel(tmp_path)
    metadata = {f"{SITE_PACKAGES}/torch-9.0.dist-info/METADATA": "Requires-Dist: nvidia-cudnn-cu12>=9.1"}
    depends = ["cuda-version >=12,<13", "cuda-version >=12.9,<13", "libcudnn >=9.10.2.21,<10.0a0"]
    packages = [
        channel.add("pytorch", "9.0", metadata, depends=depends),
        channel.add("libtorch", "9.0", {"lib/libtorch_cuda.so": core()}),
    ]
    build = scan_build(EXPECTED, packages)
    assert (build.cuda, build.cudnn, build.kernels) == ("12.9", "9.10.2.21", Kernels(("80", "90")))


def test_a_conda_constraint_binds_cuda_and_asks_for_no_cudnn(tmp_path):
    constrains = ["cuda-version >=11.2,<12.0a0", "cudnn >=8.8,<9"]
    package = Channel(tmp_path).add("cupy-core", "9", {"cupy/cuda/cub.so": core()}, constrains=constrains)
    build = scan_build(Build("cupy", "9", "conda", "linux-64", "11.0"), [package])
    assert (build.cuda, build.cudnn) == ("11.2", None)


def test_a_build_with_no_cuda_code_is_a_cpu_build(scan):
    files = {
        "torch/lib/libtorch_cpu.so": shared_library("libtorch_cpu.so"),
        "torch/version.py": "cuda = None",
    }
    build = scan(files, requires=["nvidia-cuda-runtime-cu12==12.6.77"])
    assert (build.cuda, build.cudnn, build.kernels) == (None, None, None)


def test_kernels_where_none_were_expected_make_a_gpu_build(scan):
    assert scan({CORE: core()}, Build("torch", "9.0", "pypi", "win-64", None)).cuda == "11.8"


def test_kernels_that_moved_to_another_library_are_found(scan):
    files = {CORE: shared_library("libtorch_cuda.so"), "torch/lib/libtorch_gpu.so": core()}
    assert scan(files).kernels == Kernels(("80", "90"))


def test_bundled_components_are_listed_and_a_bundled_cudnn_is_judged(scan):
    files = {
        CORE: core(),
        "torch/lib/libcudart-d0da41ae.so.11.0": shared_library("libcudart.so.11.0"),
        "torch/lib/libcudnn_ops.so.9": shared_library("libcudnn_ops.so.9", cubins=("90", "100")),
    }
    build = scan(files)
    assert (build.bundled, build.kernels) == (("cudart", "cudnn"), Kernels(("90",)))
    assert scan(files, replace(EXPECTED, evidence="documented")).bundled == ("cudart", "cudnn", "nvrtc")


def test_a_linked_in_cudnn_adds_no_cards(scan):
    documented = replace(EXPECTED, evidence="documented", kernels=Kernels(("70", "90")), bundled=("cudnn",))
    assert scan({CORE: core()}, documented).kernels == Kernels(("90",))


def test_a_lone_library_says_nothing_of_what_lies_beside_it(tmp_path):
    (tmp_path / "libtorch_cuda.so").write_bytes(core())
    build = scan_build(EXPECTED, [tmp_path / "libtorch_cuda.so"])
    assert (build.kernels, build.bundled) == (Kernels(("80", "90")), ("nvrtc",))


def test_cudnn_takes_any_cuda_of_its_major(tmp_path):
    files = {"lib/libcudnn_ops.so.9.11.0": shared_library("libcudnn_ops.so.9", cubins=("75",))}
    package = Channel(tmp_path).add("libcudnn", "9.11", files, depends=["cuda-version >=12.9,<13"])
    build = scan_build(Build(CUDNN, "9.11", "conda", "linux-64", "12.0"), [package])
    assert (build.cuda, build.cudnn, build.kernels) == ("12.0", None, Kernels(("75",)))
