"""What wheels expect of the system comes from conda, and reaches them with no activation."""

import os

import pytest
from conda.models.match_spec import MatchSpec

from conda_gpuenv.catalog.system import system_needs
from support.fakes import FakeEnvironment, finding, runpath, troubles
from support.native import shared_library
from support.packages import LINUX_WHEEL
from support.sandbox import codes
from support.workspace import AMPERE, names, said

AVCODEC = "libavcodec.so.63"
LAB = '\ntargets.lab = { gpus = ["A100"], driver = "580" }'
TRITON = 'dependencies.pip = ["triton"]'


def unactivated(workspace, code, path="/usr/bin:/bin"):
    bare = workspace.sandbox.folder / "bare"  # all that the stand-in for Python needs
    if not bare.exists():
        bare.mkdir()
        (bare / "dirname").symlink_to("/usr/bin/dirname")
    command = ["env", "-i", f"PATH={bare}:{path}", workspace.prefix / "bin/python", "-c", code]
    return workspace.sandbox.run(*command, check=True).stdout.strip()


def player(workspace):
    """A wheel that the catalog does not know. Its RUNPATH keeps it from the environment's lib/."""
    library = shared_library("libplayer.so", needs=(AVCODEC,), flags=runpath("$ORIGIN"))
    code = "import ctypes\nVERSION = ctypes.CDLL(__path__[0] + '/libplayer.so').version()"
    files = {"player/__init__.py": code, "player/libplayer.so": library}
    return workspace.index.add("player", "1.0", files, tag=LINUX_WHEEL)


def ffmpeg(workspace, major=9, **options):
    name = f"libavcodec.so.{major + 54}"
    library = shared_library(name, f"int version(void) {{ return {major}; }}")
    files = {f"lib/{name}": library, "bin/ffmpeg": "#!/bin/sh\necho ours", "bin/ssh": ""}
    workspace.channel.add("ffmpeg", f"{major}.0", files, **options)


def test_a_library_that_an_unknown_wheel_links_is_planned_and_loaded(workspace):
    player(workspace)
    for major in (8, 9, 10):
        ffmpeg(workspace, major)
    answer = workspace.create('dependencies.pip = ["player"]', ["--cpu"])
    assert names(answer["plans"][0])["ffmpeg"] == "9.0"
    assert unactivated(workspace, "import player; print(player.VERSION)") == "9"
    assert not (workspace.prefix / "lib/gpuenv").exists()  # so the system's programs never meet it


def test_a_program_is_found_last_on_the_path(workspace):
    workspace.wheel("pydub", "1.0")
    ffmpeg(workspace)
    workspace.create('dependencies.pip = ["pydub"]', ["--cpu"])
    code = "import os, pydub; os.system('ffmpeg'); print(os.environ['PATH'])"
    ran, path = unactivated(workspace, code, path="/nowhere").splitlines()
    assert (ran, path.split(":")[1:]) == ("ours", ["/nowhere", str(workspace.prefix / "bin")])


@pytest.mark.parametrize(("version", "expected"), [("0.7.0", "7.0"), ("0.9.0", "8.0")])
def test_torchcodec_gets_an_ffmpeg_that_its_release_knows(version, expected):
    [spec] = system_needs("torchcodec", version, (), tuple).conda
    assert max(v for v in ("7.0", "8.0", "9.0") if MatchSpec(spec).version.match(v)) == expected


def test_a_package_that_cannot_be_had_refuses_nothing_and_the_doctor_names_it(workspace):
    player(workspace)
    ffmpeg(workspace, depends=["absent"])
    answer = workspace.create('dependencies.pip = ["player"]', ["--cpu"])
    assert "ffmpeg" not in names(answer["plans"][0])
    assert "library-missing" in codes(answer, "warning") and f"needs {AVCODEC}" in said(answer)
    ffmpeg(workspace, build="1")
    workspace.ok("doctor", "-p", workspace.prefix, "--fix", "-y")
    assert unactivated(workspace, "import player; print(player.VERSION)") == "9"


def test_the_users_own_mpi_is_left_alone(workspace):
    workspace.wheel("mpi4py", "4.1.0")
    for name in ("openmpi", "mpich"):
        workspace.channel.add(name, "5.0")
    spec = 'dependencies.pip = ["mpi4py"]\n'
    assert "openmpi" in names(workspace.plan(spec))
    assert "openmpi" not in names(workspace.plan(f'{spec}dependencies.conda = ["mpich"]'))


def test_triton_gets_a_compiler_for_a_target_and_uses_it_where_the_system_has_none(workspace, configure):
    workspace.wheel("triton", "3.4.0")
    workspace.channel.add("gxx_impl_linux-64", "15.1", {"bin/x86_64-conda-linux-gnu-gcc": ""})
    assert "gxx_impl_linux-64" not in names(workspace.plan(TRITON))  # this machine has gcc
    workspace.create(TRITON + LAB, ["--target", "lab"])
    code = "import os, triton; print(os.environ.get('CC'))"
    assert unactivated(workspace, code) == "None"
    assert unactivated(workspace, code, "/nowhere") == str(
        workspace.prefix / "bin/x86_64-conda-linux-gnu-gcc"
    )


def test_the_doctor_gives_triton_a_compiler(workspace, monkeypatch):
    workspace.wheel("triton", "3.4.0")
    workspace.channel.add("gxx_impl_linux-64", "15.1", {"bin/x86_64-conda-linux-gnu-gcc": ""})
    workspace.torch("2.8.0", requires=["triton"])
    workspace.create('frameworks.torch = "*"')
    monkeypatch.setitem(os.environ, "PATH", "/nowhere")
    assert "finds no C compiler" in said(workspace.ok("doctor", "-p", workspace.prefix))
    workspace.ok("doctor", "-p", workspace.prefix, "--fix", "-y")
    assert "compiler" not in said(workspace.ok("doctor", "-p", workspace.prefix))


def test_flashinfer_gets_nvcc_unless_its_kernels_come_compiled(workspace):
    workspace.split_cuda("12.9")
    workspace.channel.add("cuda-nvcc", "12.9.1", {"bin/nvcc": "#!/bin/sh\necho nvcc"})
    workspace.index.add("flashinfer-python", "0.6", {"flashinfer/__init__.py": ""})
    workspace.wheel("flashinfer-jit-cache", "0.6")
    workspace.torch("2.9.0", "12.9")
    assert not workspace.plan('dependencies.pip = ["flashinfer-python", "flashinfer-jit-cache"]')["toolchain"]
    spec = workspace.spec('dependencies.pip = ["flashinfer-python"]')
    workspace.ok("create", "-f", spec, "-p", workspace.prefix, "-y", "--no-check", *AMPERE)
    assert unactivated(workspace, "import os, flashinfer; os.system('nvcc')", "/nowhere") == "nvcc"


def test_the_doctor_gives_cupy_the_headers_that_it_compiles_with(workspace, monkeypatch):
    monkeypatch.setenv("CUDA_PATH", str(workspace.sandbox.folder))  # hides a toolkit of the system's
    environment = FakeEnvironment(workspace.prefix)
    files = {"cupy/__init__.py": "", "cupy/.data/_wheel.json": '{"cuda": "12.x"}'}
    files["cupy/cuda/cub.so"] = shared_library("cub.so", cubins=("80",))
    environment.wheel("cupy-cuda12x", "13.4.1", files)
    assert "finds no cuda_runtime.h" in finding(environment.examine("A100"), "toolchain-mismatch")
    assert "headers" in [getattr(remedy, "component", "") for remedy in environment.examine("A100").remedies]
    environment.wheel(
        "nvidia-cuda-runtime-cu12", "12.8.90", {"nvidia/cuda_runtime/include/cuda_runtime.h": ""}
    )
    assert "toolchain-mismatch" not in troubles(environment.examine("A100"))
