"""Any package is scanned from its files, and judged against a machine and an environment."""

import zipfile
from dataclasses import replace

import pytest

from conda_gpuenv.catalog.environment_rules import judge_package
from conda_gpuenv.catalog.package_builds import find_package_build, is_scanned
from conda_gpuenv.models.build import Build
from conda_gpuenv.models.kernels import Kernels
from conda_gpuenv.models.machine import Capability, Gpu, Machine
from conda_gpuenv.scan.measurement import scan_package
from conda_gpuenv.scan.symbols import missing_symbols
from conda_gpuenv.storage import file_sha256
from support.compilers import kernels_source, nvcc_library, windows_library
from support.native import fatbin, shared_library
from support.packages import Channel, make_wheel, to_conda_format

TORCH = Build("torch", "2.4.0", "pypi", "linux-64", "12.1")
CUDART = ("libcudart.so.12",)
UNSUPPORTED, MISMATCH = "error gpu-unsupported", "error library-mismatch"


@pytest.fixture
def scan(tmp_path):
    def scan_wheel(files, name="ops", version="1.0", requires=()):
        wheel = make_wheel(tmp_path, name, version, files, requires=requires)
        return scan_package(name, version, "pypi", "linux-64", wheel)

    return scan_wheel


def verdicts(build, card="8.0", cuda="12.4", cudnn=None, driver="620", frameworks=(), missing=()):
    machine = Machine("linux-64", (Gpu(Capability.parse(card)),), driver)
    findings = judge_package(build, machine, cuda, cudnn, frameworks, missing)
    assert all(build.name in finding.message for finding in findings)
    return [f"{finding.severity.value} {finding.code.value}" for finding in findings]


def library(*cubins, source="", needs=CUDART):
    return shared_library("library.so", source, cubins=cubins, needs=needs)


def naming(*names):
    return "".join(f'const char *name{n}(void) {{ return "{name}"; }}' for n, name in enumerate(names))


@pytest.mark.parametrize("form", ["wheel", "conda", "folder", "installed"])
def test_every_form_of_an_unknown_package_is_judged(tmp_path, form):
    files = {"ops/_C.so": library("70", "80")}
    path = make_wheel(tmp_path, "ops", "1.0", files)
    if form == "conda":
        path = to_conda_format(Channel(tmp_path).add("ops", "1.0", files))
    elif form != "wheel":
        with zipfile.ZipFile(path) as wheel:
            wheel.extractall(tmp_path / "out")
        path = tmp_path / "out" if form == "folder" else sorted((tmp_path / "out").rglob("*"))
    build = scan_package("ops", "1.0", "pypi", "linux-64", path)

    assert verdicts(build, "8.6") == []
    assert verdicts(build, "9.0") == [UNSUPPORTED]
    assert verdicts(build, cuda="13.0") == [MISMATCH]
    assert verdicts(build, cuda=None, driver="470") == ["error driver-too-old"]


def test_nvccs_own_output_tells_the_driver_that_its_ptx_needs(scan):
    build = scan({"ops/_C.so": nvcc_library("-gencode=arch=compute_80,code=compute_80")})
    assert (build.kernels, build.loads) == (Kernels((), ("80",)), ())
    assert build.ptx_cuda.startswith(("12.", "13."))
    assert verdicts(build, "9.0", cuda="11.8") == ["warning ptx-only"]
    assert verdicts(build, "7.5") == [UNSUPPORTED]
    assert verdicts(replace(build, cuda="12.0", ptx_cuda="12.8"), "9.0", driver="550") == [
        "error driver-too-old"
    ]


def test_a_large_library_for_one_card_leaves_doubt_unless_the_package_is_known(scan):
    hopper = shared_library("fa3.so", kernels_source(*[fatbin(["90a"])] * 30))
    files = {"vllm/_C.abi3.so": library("75", "80"), "vllm/_fa3.so": hopper}

    unknown = scan(files)
    assert verdicts(unknown, "8.0") == verdicts(unknown, "9.0") == ["warning gpu-unsupported"]
    assert verdicts(unknown, "7.0") == [UNSUPPORTED]
    known = scan(files, "vllm", "99")
    assert (verdicts(known, "8.0"), verdicts(known, "9.0")) == ([], [UNSUPPORTED])


@pytest.mark.parametrize(
    ("version", "cuda", "expected"),
    [
        ("0.50.9", "12.6", []),
        ("0.50.9", "12.7", []),
        ("0.50.9", "12.1", []),
        ("0.50.9", "12.9", [UNSUPPORTED]),
        ("0.50.9", "13.0", [MISMATCH]),
        ("0.49.9", "12.7", [MISMATCH]),
    ],
)
def test_the_frameworks_cuda_picks_among_libraries_for_each(scan, version, cuda, expected):
    files = {
        "bitsandbytes/libbitsandbytes_cuda126.so": library("60", "80"),
        "bitsandbytes/libbitsandbytes_cuda128.so": library("80"),
    }
    build = scan(files, "bitsandbytes", version)
    assert verdicts(build, "6.1", "12.9", frameworks=[replace(TORCH, cuda=cuda)]) == expected


def test_libraries_opened_by_name_count_and_a_lone_cudnn_is_not_carried(scan):
    core = library("80", source=naming("libcublas.so.12"), needs=("libcudnn-463fd6d5.so.8.9.7",))
    build = scan({"ops.libs/libops.so": core, "ops.libs/libcudnn-463fd6d5.so.8.9.7": library(needs=())})
    assert (build.loads, build.cuda, build.cudnn) == (("cublas", "cudnn"), "12.0", "8")
    assert verdicts(build, cudnn="8.9") == []
    assert verdicts(build, cudnn="9.1") == verdicts(build, cuda="13.0") == [MISMATCH]


def test_a_runtime_that_it_carries_suits_any_environment(scan):
    runtime = "libcudart-5a077122.so.12.0.107"
    build = scan({"ops/_C.so": library("80", needs=(runtime,)), f"ops.libs/{runtime}": library(needs=())})
    assert (build.bundled, build.cuda) == (("cudart",), "12.0")
    assert verdicts(build, cuda="13.0") == []


def test_cuda_that_may_be_optional_gives_only_a_warning(scan):
    plain = library(needs=())
    assert verdicts(scan({"ops/a.so": library(), "ops/b.so": plain}), cuda="13") == [
        "warning library-mismatch"
    ]
    assert verdicts(scan({"ops/a.so": library()}), cuda="13") == [MISMATCH]
    either = library("80", source=naming("libcublas.so.12", "libcublas.so.13"), needs=())
    assert verdicts(scan({"ops/a.so": either}), cuda="13") == []


def test_a_windows_wheel(scan):
    build = scan({"ops/_C.pyd": windows_library(("80",), needs=("cudart64_110.dll", "torch_cpu.dll"))})
    assert (build.cuda, build.framework, build.kernels) == ("11.0", "torch", Kernels(("80",)))


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("ops/__init__.py", "import nvidia.cublas", True),
        ("ops/_paths.py", "import nvidia.cublas", True),
        ("ops/data/PRELOAD_LIBRARIES.json", '[{"package_name": "nvidia-cublas-cu12"}]', True),
        ("ops/models/names.py", 'MODEL = "nvidia/megatron"', False),
        ("ops/__init__.py", "import os", False),
    ],
)
def test_an_import_may_need_nvidias_wheels_themselves(scan, file, text, expected):
    build = scan({"ops/_C.so": library("80"), file: text}, requires=["nvidia-cublas-cu12"])
    assert build.needs_nvidia_wheels is expected


def test_an_extension_is_held_to_its_framework(scan, tmp_path):
    calls = "int _ZN2at3addEv(), _ZN3c103newEv(); int f() { return _ZN2at3addEv() + _ZN3c103newEv(); }"
    build = scan({"ops/libtorchops.so": library("80", source=calls)}, requires=["torch==2.4.1"])
    files = {"torch/lib/libtorch_cpu.so": library(source="int _ZN2at3addEv() {}", needs=())}
    old = make_wheel(tmp_path, "torch", "2.4.0", files)
    files["torch/lib/libc10.so"] = library(source="int _ZN3c103newEv() {}", needs=())
    with zipfile.ZipFile(make_wheel(tmp_path, "torch", "2.4.1", files)) as wheel:
        wheel.extractall(tmp_path / "new")

    assert missing_symbols(build, [old]) == ["_ZN3c103newEv"]
    assert missing_symbols(build, [tmp_path / "new"]) == missing_symbols(build, []) == []
    assert verdicts(build, frameworks=[TORCH]) == []
    assert verdicts(build, frameworks=[TORCH], missing=["_ZN3c103newEv"]) == ["error extension-mismatch"]
    for change in ({"version": "2.5.0"}, {"cuda": "11.8"}, {"cuda": None}):
        assert verdicts(build, frameworks=[replace(TORCH, **change)]) == ["error extension-mismatch"]


def test_a_library_named_for_one_release_of_torch_binds_no_other(scan):
    calls = library(source="int _ZN3c103oldEv(); int f() { return _ZN3c103oldEv(); }", needs=("libc10.so",))
    assert scan({"ops/addon.so": calls}).symbols == ("_ZN3c103oldEv",)
    assert scan({"ops/addon_torch29-cpu.so": calls}).symbols == ()


def test_only_a_known_gpu_package_is_a_cpu_build(scan):
    files = {"llama_cpp/lib/libggml.so": library(needs=())}
    assert verdicts(scan(files, "llama-cpp-python")) == ["error cpu-build"]
    assert scan(files) is None
    assert verdicts(scan({"ops/_C.so": library(needs=("libtorch_cpu.so",))}), frameworks=[TORCH]) == []


def test_a_placeholder_is_told_from_a_metapackage(scan):
    assert verdicts(scan({}, "mslk", "0.0.0")) == ["error broken-build"]
    assert verdicts(scan({}, "ops", "0.0.0")) == ["warning broken-build"]
    assert scan({}, "meta", "0.0.1", requires=["ops"]) is None


@pytest.mark.parametrize("files", [{"ops/__init__.py": "x = 1"}, {"ops/_C.so": b""}, None])
def test_a_file_is_read_once(tmp_path, files):
    gpu_files = {"ops/a_cu118.so": library("70"), "ops/a_cu126.so": library("80")}
    wheel = make_wheel(tmp_path, "ops", "1.0", files or gpu_files)
    asked, digests = ("ops", "1.0", "pypi", "linux-64"), [file_sha256(wheel)]
    assert not is_scanned(digests)

    first = scan_package(*asked, wheel)
    wheel.unlink()

    assert (first is None) == bool(files)
    assert is_scanned(digests)
    assert scan_package(*asked, wheel, digests) == find_package_build(*asked, digests) == first


@pytest.mark.parametrize("name", ["torch", "nvidia-cublas-cu12"])
def test_frameworks_and_nvidias_libraries_are_not_opened(write, name):
    assert scan_package(name, "1", "pypi", "linux-64", write(b"PK cut short")) is None
