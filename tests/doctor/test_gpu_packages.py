"""Every installed package with GPU code is judged, and the real loader agrees."""

import pytest

from conda_gpuenv.doctor.examine import check_installed
from conda_gpuenv.doctor.faults import Install, Provide, Replace, Wire
from conda_gpuenv.prefix.record import Record, write_record
from conda_gpuenv.prefix.wiring import wire
from conda_gpuenv.scan.measurement import scan_package
from conda_gpuenv.storage import file_sha256
from support.fakes import CARDS, cudnn, finding, machine, plain_libraries, put, runpath, troubles
from support.native import shared_library

CARD = "RTX 3060"
OLD, NEW = "_ZN3c103oldEv", "_ZN3c103newEv"
LOAD = "import ctypes, os\ncore = ctypes.CDLL(os.path.join(os.path.dirname(__file__), {!r}))\n"


def verdicts(findings):
    return sorted({f"{f.severity.value} {f.code.value}" for f in findings if f.severity.value != "info"})


def with_torch(environment, requires=()):
    files = {
        "torch/__init__.py": "",
        "torch/version.py": "cuda = '12.1'\n",
        "torch/lib/libtorch_cpu.so": shared_library("libtorch_cpu.so", f"void {OLD}() {{}}"),
        "torch/lib/libtorch_cuda.so": shared_library("libtorch_cuda.so", cubins=CARDS),
    }
    environment.wheel(
        "nvidia-cuda-nvrtc-cu12", "12.1.105", plain_libraries("nvidia/a/lib", ["libnvrtc.so.12"])
    )
    environment.wheel("torch", "2.4.99", files, requires)
    wire(environment.prefix)
    return environment


def package(name, *, cubins=CARDS, calls=None, needs=(), code=""):
    source = f"void {calls}(); void f() {{ {calls}(); }}" if calls else ""
    return {
        f"{name}/__init__.py": code,
        f"{name}/_C.so": shared_library("_C.so", source, cubins, needs=needs),
    }


def with_ctranslate2(environment):
    """As its wheels do, it carries a libcudnn that only opens the parts, and opens cuBLAS by name."""
    source = """#include <dlfcn.h>
        int works(void) { return dlopen("libcublas.so.12", 2) && dlopen("libcudnn_ops_infer.so.8", 2); }"""
    carried = "libcudnn-463fd6d5.so.8.9.7"
    core = shared_library("libctranslate2.so", source, CARDS, needs=(carried,), flags=runpath("$ORIGIN"))
    files = {
        "ctranslate2/__init__.py": LOAD.format("../ctranslate2.libs/libctranslate2.so"),
        "ctranslate2.libs/libctranslate2.so": core,
        f"ctranslate2.libs/{carried}": shared_library(carried),
    }
    environment.wheel("nvidia-cublas-cu12", "12.1.3", plain_libraries("nvidia/cublas/lib", CUBLAS))
    return environment.wheel("ctranslate2", "4.4.99", files)


CUBLAS = ("libcublas.so.12", "libcublasLt.so.12")


def made(environment, *names, **fields):
    record = Record(machine(CARD), pip=dict.fromkeys(names, ""), **fields)
    write_record(environment.prefix, record)
    wire(environment.prefix)
    return check_installed(environment.prefix, record.target)


@pytest.mark.parametrize("name", ["torchvision", "unheard_of"])
@pytest.mark.parametrize(
    ("options", "requires", "expected"),
    [
        ({"calls": OLD}, ["torch==2.4.99"], []),
        ({"calls": OLD}, ["torch==2.5.1"], ["extension-mismatch"]),
        ({"calls": NEW}, [], ["extension-mismatch"]),
        ({"calls": OLD, "needs": ("libcudart.so.11.0",)}, [], ["extension-mismatch"]),
        ({"calls": OLD, "cubins": ("90",)}, [], ["gpu-unsupported"]),
    ],
)
def test_an_extension_must_fit_its_framework_and_the_card(virtualenv, name, options, requires, expected):
    with_torch(virtualenv).wheel(name, "9.0", package(name, **options), requires)
    examination = virtualenv.examine(CARD)
    assert troubles(examination) == expected
    replaced = [each.package.version for each in examination.remedies if isinstance(each, Replace)]
    assert replaced == (["9.0"] if expected else [])


def test_a_conda_package_is_judged(conda_env):
    files = {"lib/libops.so": shared_library("libops.so", cubins=("70",))}
    conda_env.conda("ops", "1.0", files, depends=["cuda-version >=12"])
    assert verdicts(conda_env.examine("V100").findings) == []
    assert verdicts(conda_env.examine("H100").findings) == ["error gpu-unsupported"]


def test_an_unknown_package_that_a_framework_brings_gives_a_warning_at_most(virtualenv):
    with_torch(virtualenv, requires=["helper>=1"]).wheel("helper", "1.0", requires=["Hopper_Ops"])
    virtualenv.wheel("hopper-ops", "1.0", package("hopper_ops", cubins=("90",), code="import absent"))
    examination = virtualenv.examine(CARD)
    assert (verdicts(examination.findings), examination.remedies) == (["warning gpu-unsupported"], [])
    assert verdicts(made(virtualenv, "hopper-ops")) == []


def test_an_empty_placeholder_is_found(virtualenv):
    virtualenv.wheel("mslk", "0.0.0", {"mslk/__init__.py": ""})
    assert verdicts(virtualenv.examine(CARD).findings) == ["error broken-build"]


@pytest.mark.parametrize(("version", "remedy"), [(None, Provide), ("9.1.0", Replace), ("8.9.7", Wire)])
def test_a_library_that_a_package_opens_must_be_found(virtualenv, version, remedy):
    with_ctranslate2(virtualenv)
    if version:
        virtualenv.wheel("nvidia-cudnn-cu12", version, cudnn("nvidia/cudnn/lib", version))
    works = "import ctranslate2; print(ctranslate2.core.works())"
    examination = virtualenv.examine(CARD)
    assert (verdicts(examination.findings), virtualenv.python(works)) == (["error library-missing"], "0")
    (fault,) = (f for f in examination.faults if "libcudnn_ops_infer.so.8" in f.finding.message)
    assert isinstance(fault.remedies[0], remedy)

    wire(virtualenv.prefix)
    after = troubles(virtualenv.examine(CARD)), virtualenv.python(works)
    assert after == (([], "1") if remedy is Wire else (["library-missing"], "0"))


def test_a_library_that_an_unknown_package_links_must_be_found(virtualenv):
    virtualenv.wheel("ops", "1.0", package("ops", needs=("libcusparse.so.12",)))
    assert verdicts(virtualenv.examine(CARD).findings) == ["error library-missing"]
    files = plain_libraries("nvidia/cusparse/lib", ["libcusparse.so.12"])
    virtualenv.wheel("nvidia-cusparse-cu12", "12.1", files)
    assert verdicts(virtualenv.examine(CARD).findings) == ["warning library-missing"]


def test_what_the_loaders_libraries_need_is_loaded_too(conda_env, monkeypatch):
    conda_env.with_paddle("2.5.1", needs=("libssl.so.1.1", "libold.so.1")).with_conda_libraries()
    ssl = shared_library("libssl.so.1.1", needs=("libold.so.1",))
    conda_env.conda("openssl", "1.1.1", {"lib/libssl.so.1.1": ssl, **plain_libraries("lib", ["libold.so.1"])})
    wire(conda_env.prefix)
    assert (troubles(conda_env.examine(CARD)), conda_env.cudnn_version()) == ([], "8907")


def test_a_scan_made_before_the_install_is_used_again(virtualenv, monkeypatch):
    virtualenv.wheel("ops", "1.0", package("ops", cubins=("70",)))
    (wheel,) = (virtualenv.prefix.parent / "wheels").glob("ops-*")
    scan_package("ops", "1.0", "pypi", "linux-64", wheel)
    write_record(virtualenv.prefix, Record(pip={"ops": file_sha256(wheel)}))
    wire(virtualenv.prefix)
    monkeypatch.delattr("conda_gpuenv.scan.measurement.measure_package")
    assert troubles(virtualenv.examine("H100")) == ["gpu-unsupported"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("", []),
        ("import absent", ["warning python-dependency"]),
        ("raise ImportError('_C.so: undefined symbol: _ZN3c10')", ["error run-failed"]),
        ("raise RuntimeError('operator ops::nms does not exist')", ["error run-failed"]),
        ("import os; os.float", ["warning run-failed"]),
        ("raise ImportError('libcuda.so.1: cannot open shared object file')", []),
        ("raise RuntimeError('Found no NVIDIA driver on your system.')", []),
        ("raise ImportError('libGL.so.1: cannot open shared object file')", ["warning run-failed"]),
        ("None.major", ["warning run-failed"]),
        ("import os; os.abort()", ["warning run-failed"]),
        ("import os; assert os.environ['FROM_SPEC']", []),
    ],
)
def test_the_final_check_imports_each_package_and_fails_only_on_proof(conda_env, monkeypatch, code, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    conda_env.wheel("ops", "1.0", package("ops", code=code))
    assert verdicts(made(conda_env, "ops", variables={"FROM_SPEC": "1"})) == expected


def test_what_the_user_added_with_pip_undoes_no_update(conda_env):
    conda_env.wheel("ops", "1.0", package("ops", cubins=("90",), code="import absent"))
    assert verdicts(made(conda_env)) == ["warning gpu-unsupported", "warning python-dependency"]


def with_nvcc(environment, version, *, gcc="12.4.0", headers=("cublas_v2.h", "cusparse.h", "cusolverDn.h")):
    files = {f"targets/x86_64-linux/include/{name}": "" for name in ("cuda_runtime.h", *headers)}
    files |= {"bin/nvcc": "", "targets/x86_64-linux/include/crt/host_config.h": "#if __GNUC__ > 12\n"}
    environment.conda("cuda-nvcc", version, files).conda("gxx_impl_linux-64", gcc, {})
    return with_torch(environment)


@pytest.mark.parametrize(
    ("version", "options", "cure"),
    [
        ("12.4.131", {}, None),
        ("13.0.88", {}, "cuda-nvcc 12.1.*"),
        ("12.1.105", {"gcc": "14.2.0"}, "gxx_linux-64 <13"),
        ("12.1.105", {"headers": ("cublas_v2.h", "cusolverDn.h")}, "libcusparse-dev"),
    ],
)
def test_a_toolchain_that_cannot_build_is_an_error_once_it_is_needed(conda_env, version, options, cure):
    examination = with_nvcc(conda_env, version, **options).examine(CARD)
    assert verdicts(examination.findings) == (["warning toolchain-mismatch"] if cure else [])
    assert cure is None or Install("conda", cure) in examination.remedies
    conda_env.wheel("deepspeed", "0.15.0", {"deepspeed/__init__.py": "pass"})
    assert verdicts(conda_env.examine(CARD).findings) == (["error toolchain-mismatch"] if cure else [])


def test_the_systems_nvcc_counts_only_for_a_package_that_compiles(virtualenv, tmp_path, monkeypatch):
    put(tmp_path, {"cuda/bin/nvcc": "#!/bin/sh\necho 'Cuda compilation tools, release 11.8, V11.8.89'"})
    (tmp_path / "cuda/bin/nvcc").chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    assert troubles(with_torch(virtualenv).examine(CARD)) == []
    virtualenv.wheel("deepspeed", "0.15.0", {"deepspeed/__init__.py": "pass"})
    assert "of CUDA 11.8" in finding(virtualenv.examine(CARD), "toolchain-mismatch")
