"""Each set-up is run for real too, so that the doctor's verdict is held to what happens."""

import subprocess

import pytest

from conda_gpuenv.doctor.faults import Wire
from conda_gpuenv.prefix.record import Record, write_record
from conda_gpuenv.prefix.wiring import wire
from support.fakes import (
    CARDS,
    CUDA_11,
    cudnn,
    finding,
    libstdcxx,
    machine,
    nccl,
    paddle,
    paddle_that_links_nccl,
    plain_libraries,
    put,
    runpath,
    toolkit,
    troubles,
)
from support.native import shared_library
from support.packages import SITE_PACKAGES, Link

FOREIGN_CUDNN = {"version": "8.6.0", "unversioned": True}


def link_folder(fake_env, *, without=()):
    """The links that people make by hand, beside the versioned names."""
    files = {}
    for library in fake_env.site.glob("nvidia/*/lib/*"):
        names = (library.name, library.name.partition(".so")[0] + ".so")
        files |= {name: Link(library) for name in names if not name.startswith(without)}
    return put(fake_env.prefix / "links", files)


def test_condas_libraries_are_out_of_reach_of_a_wheel_with_a_runpath(conda_env):
    conda_env.with_paddle().with_conda_libraries()
    assert conda_env.cudnn_version() == "None"
    examination = conda_env.examine()
    assert troubles(examination) == ["library-missing"]
    assert f"{conda_env.prefix}/lib/libcudnn.so " in finding(examination, "library-missing")


def test_the_wheels_folder_on_the_path_lacks_the_unversioned_name(virtualenv, monkeypatch):
    virtualenv.with_paddle().with_library_wheels()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(virtualenv.site / "nvidia/cudnn/lib"))
    monkeypatch.setenv("FLAGS_cudnn_dir", str(virtualenv.site / "nvidia/cudnn/lib"))
    assert virtualenv.cudnn_version() == "None"
    examination = virtualenv.examine()
    assert troubles(examination) == ["library-missing"]
    assert "libcudnn.so.8 has another name" in finding(examination, "library-missing")


@pytest.mark.parametrize(
    ("without", "missing"), [(("libcudnn_",), "libcudnn_ops_infer.so.8"), (("libnvrtc",), "libnvrtc.so")]
)
def test_links_that_leave_out_what_cudnn_opens(virtualenv, monkeypatch, without, missing):
    virtualenv.with_paddle().with_library_wheels("8.6.0")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(link_folder(virtualenv, without=without)))
    assert virtualenv.cudnn_version() == "None"
    assert missing in finding(virtualenv.examine(), "library-missing")


def test_a_cudnn_copied_without_its_parts(virtualenv, monkeypatch):
    copied = {"cuda/libcudnn.so": cudnn("cuda")["cuda/libcudnn.so.8"], **toolkit("cuda")}
    monkeypatch.setenv("LD_LIBRARY_PATH", str(put(virtualenv.with_paddle().prefix, copied) / "cuda"))
    assert virtualenv.cudnn_version() == "None"
    assert "libcudnn_ops_infer.so.8" in finding(virtualenv.examine(), "library-missing")


def test_a_complete_link_folder_made_by_hand_is_healthy(virtualenv, monkeypatch, tmp_path):
    virtualenv.with_paddle().with_library_wheels("8.6.0")
    later = put(tmp_path, cudnn("other", unversioned=True)) / "other"
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{link_folder(virtualenv)}:{later}")
    assert virtualenv.cudnn_version() == "8600"
    assert troubles(virtualenv.examine("RTX 3060", driver="535")) == []


def test_a_foreign_cudnn_shadows_the_environments_until_it_is_wired(conda_env, monkeypatch, tmp_path):
    conda_env.with_paddle().with_conda_libraries()
    foreign = put(tmp_path, cudnn("cuda", **FOREIGN_CUDNN) | toolkit("cuda")) / "cuda"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(foreign))
    assert conda_env.cudnn_version() == "8600"
    examination = conda_env.examine()
    assert troubles(examination) == ["library-shadowed"]
    assert f"{foreign} is on LD_LIBRARY_PATH" in finding(examination, "library-shadowed")

    wire(conda_env.prefix)
    assert conda_env.cudnn_version() == "8907"
    assert troubles(conda_env.examine()) == []


def test_ld_preload_beats_the_wiring(conda_env, monkeypatch, tmp_path):
    conda_env.with_paddle().with_conda_libraries()
    wire(conda_env.prefix)
    monkeypatch.setenv(
        "LD_PRELOAD", str(put(tmp_path, cudnn("cuda", **FOREIGN_CUDNN)) / "cuda/libcudnn.so.8")
    )
    assert conda_env.cudnn_version() != "8907"
    assert "unset LD_PRELOAD" in finding(conda_env.examine(), "library-shadowed")


def runtime(folder, release):
    library = shared_library("libcudart.so.11.0", f"int release(void) {{ return {release}; }}")
    return {f"{folder}/libcudart.so.11.0": library}


@pytest.mark.parametrize("linker", ["paddle/libs/libphi.so", "paddle/ops/runtime.so", None])
def test_a_runtime_from_outside_whatever_links_it(virtualenv, monkeypatch, tmp_path, linker):
    """Paddle 3 finds the wheels that it opens, and not those that it links. Nor does a plain program."""
    virtualenv.wheel("nvidia-cuda-runtime-cu11", "11.8.89", runtime("nvidia/cuda_runtime/lib", 118))
    if linker:
        flags = runpath("$ORIGIN/../../nvidia/cuda_runtime/lib")
        module = shared_library("libphi.so", cubins=CARDS, needs=("libcudart.so.11.0",), flags=flags)
        virtualenv.with_paddle("3.0.0").with_library_wheels()
        virtualenv.wheel("paddlepaddle-gpu", "3.0.0", paddle() | {linker: module})
    assert troubles(virtualenv.examine()) == []
    monkeypatch.setenv("LD_LIBRARY_PATH", str(put(tmp_path, runtime("cuda", 112)) / "cuda"))
    name = str(virtualenv.site / linker) if linker else "libcudart.so.11.0"
    release = f"import ctypes{', paddle' if linker else ''}; print(ctypes.CDLL({name!r}).release())"
    assert virtualenv.python(release) == "112"
    examination = virtualenv.examine()
    assert examination.findings[0].is_error
    assert f"takes libcudart.so.11.0 from {tmp_path}/cuda" in finding(examination, "library-shadowed")
    if linker:
        wire(virtualenv.prefix)
        assert (virtualenv.python(release), troubles(virtualenv.examine())) == ("118", [])


def test_an_environment_that_was_planned_must_hold_its_own_runtime(virtualenv, monkeypatch, tmp_path):
    virtualenv.with_paddle(needs=("libcudart.so.11.0",)).with_library_wheels()
    wire(virtualenv.prefix)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(put(tmp_path, runtime("cuda", 112)) / "cuda"))
    assert not virtualenv.examine().findings[0].is_error
    write_record(virtualenv.prefix, Record(target=machine("RTX 3060")))
    errors = [found.code.value for found in virtualenv.examine().findings if found.is_error]
    assert errors == ["library-shadowed"]


def test_the_loaders_off_switch_is_honoured(virtualenv, monkeypatch):
    virtualenv.with_paddle().with_library_wheels()
    wire(virtualenv.prefix)
    assert troubles(virtualenv.examine()) == []
    monkeypatch.setenv("CONDA_GPUENV_LOADER", "off")
    assert virtualenv.cudnn_version() == "None"
    assert troubles(virtualenv.examine()) == ["library-missing"]


def test_parts_of_two_cudnns_are_mixed(virtualenv, monkeypatch, tmp_path):
    virtualenv.with_paddle().with_library_wheels()
    foreign = put(tmp_path, cudnn("cuda", "8.6.0")) / "cuda"
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{foreign}:{link_folder(virtualenv)}")
    assert virtualenv.cudnn_version() == "-1"
    assert troubles(virtualenv.examine()) == ["library-shadowed", "library-mismatch"]


def test_libraries_that_only_the_outside_has_work_and_get_a_warning(virtualenv, monkeypatch, tmp_path):
    virtualenv.with_paddle()
    system = put(tmp_path, cudnn("cuda", unversioned=True) | toolkit("cuda")) / "cuda"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(system))
    examination = virtualenv.examine()
    assert troubles(examination) == ["library-shadowed"]
    assert not examination.findings[0].is_error


@pytest.mark.parametrize("version", ["8.2.1", "9.1.0"])
def test_a_cudnn_that_is_older_or_of_another_major(conda_env, version):
    conda_env.with_paddle().with_conda_libraries(version)
    wire(conda_env.prefix)
    examination = conda_env.examine()
    assert troubles(examination) == ["library-mismatch"]
    assert f"cannot use cuDNN {version}" in finding(examination, "library-mismatch")


def test_libraries_of_another_cuda(conda_env):
    conda_env.with_paddle(cuda="12.0").with_conda_libraries()
    wire(conda_env.prefix)
    assert troubles(conda_env.examine()) == ["library-mismatch"]


def test_a_foreign_library_of_another_major_is_told_by_its_soname(virtualenv, monkeypatch, tmp_path):
    virtualenv.with_paddle()
    put(tmp_path, {"cuda/libcublas.so": shared_library("libcublas.so.12")})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "cuda"))
    assert "cannot use libcublas.so.12" in finding(virtualenv.examine(), "library-mismatch")


def test_a_toolkit_alone_is_judged_against_the_card(conda_env):
    conda_env.conda("cudatoolkit", "11.7.1", toolkit())
    assert troubles(conda_env.examine("RTX 3060")) == []
    assert "CUDA 11.7 is older than Hopper" in finding(conda_env.examine("H100"), "gpu-unsupported")


def test_a_cudnn_that_dropped_the_card(conda_env):
    conda_env.with_paddle().with_conda_libraries(cubins=("75", "80"))
    wire(conda_env.prefix)
    assert troubles(conda_env.examine("RTX 3060")) == []
    assert "cuDNN 8.9.7" in finding(conda_env.examine("GTX 1060"), "gpu-unsupported")


def test_an_old_libstdcxx_ahead_of_the_environments(conda_env, monkeypatch, tmp_path):
    new, old = (put(tmp_path / str(last), {"libstdc++.so.6": libstdcxx(last)}) for last in (99, 19))
    core = tmp_path / "libpaddle.so"
    subprocess.run(
        [
            "gcc",
            "-shared",
            "-fPIC",
            "-w",
            "-o",
            core,
            "-xc",
            "-",
            "-xnone",
            new / "libstdc++.so.6",
            *runpath("$ORIGIN"),
        ],
        input=b"void f22(void); void g(void) { f22(); }",
        check=True,
    )
    conda_env.with_paddle().with_conda_libraries()
    conda_env.wheel("paddlepaddle-gpu", "2.6.2", paddle() | {"paddle/base/libpaddle.so": core.read_bytes()})
    real = {"lib/libstdc++.so.6.0.99": libstdcxx(99), "lib/libstdc++.so.6": Link("libstdc++.so.6.0.99")}
    conda_env.conda("libstdcxx", "99", real)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(old))
    assert "GLIBCXX_3.4.22' not found" in conda_env.python("import paddle")
    assert str(old) in finding(conda_env.examine(), "libstdcxx-too-old")

    wire(conda_env.prefix)
    assert conda_env.python("import paddle; print('imported')") == "imported"
    assert troubles(conda_env.examine()) == []


def test_onnxruntime_cannot_reach_the_wheels_that_its_extras_brought(virtualenv):
    name = "libonnxruntime_providers_cuda.so"
    provider = shared_library(name, cubins=CARDS, needs=("libcublasLt.so.13",))
    load = f"import ctypes, os; ctypes.CDLL(os.path.dirname(__file__) + '/capi/{name}')"
    files = {f"onnxruntime/capi/{name}": provider, "onnxruntime/__init__.py": load}
    virtualenv.wheel("onnxruntime-gpu", "1.32.0", files)
    virtualenv.wheel("nvidia-cublas", "13.1.0", plain_libraries("nvidia/cu13/lib", ["libcublasLt.so.13"]))
    assert "libcublasLt.so.13: cannot open" in virtualenv.python("import onnxruntime")
    assert troubles(virtualenv.examine()) == ["library-missing"]

    wire(virtualenv.prefix)
    assert virtualenv.python("import onnxruntime; print('imported')") == "imported"
    assert troubles(virtualenv.examine()) == []


def test_a_conda_build_that_links_its_libraries_needs_no_wiring(conda_env):
    flags = ("-Wl,--disable-new-dtags,-rpath,$ORIGIN",)
    core = shared_library(
        "libtorch_cuda.so", cubins=CARDS, needs=("libcudnn.so.8", *CUDA_11["cublas"]), flags=flags
    )
    depends = ["cudatoolkit >=11.8,<12", "cudnn >=8.9.7.29,<9.0a0"]
    conda_env.with_conda_libraries().conda(
        "libtorch", "2.3.1", {"lib/libtorch_cuda.so": core}, build="cuda118"
    )
    conda_env.conda(
        "pytorch", "2.3.1", {f"{SITE_PACKAGES}/torch/__init__.py": ""}, build="cuda118", depends=depends
    )
    examination = conda_env.examine("RTX 3060", driver="535")
    assert troubles(examination) == []
    assert {need.winner.origin for need in examination.traces[0].needs} == {
        "cudnn (conda)",
        "cudatoolkit (conda)",
    }


def test_tensorflow_opens_versioned_names_and_needs_libdevice(virtualenv, monkeypatch, tmp_path):
    monkeypatch.setattr("conda_gpuenv.doctor.checks.system_faults._SYSTEM_TOOLKIT", tmp_path / "none")
    folders = ":".join(f"$ORIGIN/../nvidia/{name}/lib" for name in CUDA_11)
    name = "libtensorflow_framework.so.2"
    files = {
        f"tensorflow/{name}": shared_library(name, cubins=CARDS, flags=runpath(folders)),
        "tensorflow/python/platform/build_info.py": "[('cuda_version', '11.8'), ('cudnn_version', '8')]",
    }
    virtualenv.wheel("numpy", "1.26.4").wheel("tensorflow", "2.14.0", files).with_library_wheels()
    examination = virtualenv.examine()
    missing = [need.name for need in examination.traces[0].needs if need.winner is None]
    assert missing == ["libcudart.so.11.0", "libcudnn.so.8"]
    assert any("libdevice" in found.message for found in examination.findings)


def test_a_linked_library_that_is_not_nvidias(virtualenv):
    virtualenv.with_paddle(needs=("libssl.so.0.1",)).with_library_wheels()
    wire(virtualenv.prefix)
    assert "libssl.so.0.1: cannot open" in virtualenv.python("import paddle")
    assert "libssl.so.0.1, which libpaddle.so links" in finding(virtualenv.examine(), "library-missing")


@pytest.mark.parametrize("place", ["cuda/stubs/libcuda.so", "cuda/stubs/libcuda.so.1", "copied/libcuda.so.1"])
def test_a_stub_driver(virtualenv, monkeypatch, tmp_path, place):
    virtualenv.with_paddle().with_library_wheels()
    wire(virtualenv.prefix)
    api = "".join(f"int cuCall{n}(void) {{ return 34; }}" for n in range(150))
    put(tmp_path, {place: shared_library("libcuda.so.1", api)})
    monkeypatch.setenv("LD_LIBRARY_PATH", str((tmp_path / place).parent))
    assert troubles(virtualenv.examine()) == ["stub-driver"]


@pytest.mark.parametrize("damaged", ["paddle/libs/libphi.so", "nvidia/cublas/lib/libcublas.so.11"])
def test_a_truncated_library(virtualenv, damaged):
    virtualenv.with_paddle().with_library_wheels()
    wire(virtualenv.prefix)
    put(virtualenv.site, {damaged: (virtualenv.site / damaged).read_bytes()[:500]})
    examination = virtualenv.examine()
    assert troubles(examination)[0] == "invalid-file"
    assert damaged in finding(examination, "invalid-file")


@pytest.mark.parametrize("new", [False, True])
def test_a_library_of_the_right_name_can_lack_a_function(virtualenv, new):
    virtualenv.with_paddle().with_library_wheels().wheel(
        "paddlepaddle-gpu", "2.6.2", paddle_that_links_nccl()
    )
    wire(virtualenv.wheel("nvidia-nccl-cu11", "2.14.3", nccl("nvidia/nccl/lib", new=new)).prefix)
    examination = virtualenv.examine()
    if new:
        assert (virtualenv.cudnn_version(), troubles(examination)) == ("8907", [])
    else:
        assert "undefined symbol: ncclCommRegister" in virtualenv.cudnn_version()
        assert troubles(examination) == ["library-mismatch"]
        assert "libphi.so, which Paddle 2.6.2 loads, calls ncclCommRegister. " in finding(
            examination, "library-mismatch"
        )


def test_a_function_that_only_a_foreign_copy_lacks_needs_wiring_alone(virtualenv, monkeypatch, tmp_path):
    virtualenv.with_paddle().with_library_wheels().wheel(
        "paddlepaddle-gpu", "2.6.2", paddle_that_links_nccl()
    )
    virtualenv.wheel("nvidia-nccl-cu11", "2.21.5", nccl("nvidia/nccl/lib", new=True))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(put(tmp_path, nccl("old", new=False)) / "old"))
    assert "undefined symbol" in virtualenv.cudnn_version()
    examination = virtualenv.examine()
    assert troubles(examination)[:2] == ["library-shadowed", "library-mismatch"]
    assert examination.remedies == [Wire()]
