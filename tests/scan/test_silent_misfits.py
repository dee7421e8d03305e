"""Misfits that no tag or requirement shows: the CUDA in a name, the glibc, an executable stack."""

import io
import subprocess
import tarfile

import pytest

from conda_gpuenv.models.build import Build
from conda_gpuenv.scan.framework_builds import scan_build
from conda_gpuenv.scan.measurement import scan_package
from conda_gpuenv.scan.symbols import missing_symbols
from support.native import shared_library
from support.packages import LINUX_WHEEL, make_wheel
from support.tools import tool
from support.workspace import AMPERE, names, said

EXECUTABLE_STACK = ("-Wl,-z,execstack",)
OLD_DRIVER = ("--gpu", "RTX 3060", "--driver", "550")


def extension(workspace, name, version="1.0", tag=LINUX_WHEEL, **library):
    files = {"quux/__init__.py": "", "quux/_C.so": shared_library("_C.so", cubins=("86",), **library)}
    workspace.index.add(name, version, files, tag=tag)


def sdist(workspace, name, version):
    text = f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n".encode()
    stem = f"{name.replace('-', '_')}-{version}"
    (workspace.index.folder / name).mkdir(exist_ok=True)
    with tarfile.open(workspace.index.folder / name / f"{stem}.tar.gz", "w:gz") as archive:
        for file, content in (("PKG-INFO", text), ("setup.py", b"")):
            member = tarfile.TarInfo(f"{stem}/{file}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    workspace.index.relist(name)


def locked(workspace, text, *flags):
    return workspace.run("lock", "-f", workspace.spec(text), *AMPERE, *flags)


@pytest.mark.parametrize(("glibc", "version"), [("2.40", "2.0"), ("2.41", "1.0")])
def test_an_executable_stack_rules_a_release_out_from_glibc_2_41(workspace, glibc, version):
    extension(workspace, "quux", "1.0")
    extension(workspace, "quux", "2.0", flags=EXECUTABLE_STACK)
    answer = locked(workspace, 'dependencies.pip = ["quux"]', "--glibc", glibc)
    assert names(answer["plans"][0])["quux"] == version


@pytest.mark.parametrize("flags", [(), EXECUTABLE_STACK])
def test_a_frameworks_executable_stack_may_lie_outside_its_core(tmp_path, flags):
    files = {
        "torch/lib/libtorch_cuda.so": shared_library("libtorch_cuda.so", cubins=("86",)),
        "torch/lib/libtorch_cpu.so": shared_library("libtorch_cpu.so", flags=flags),
    }
    wheel = make_wheel(tmp_path, "torch", "1.12.0", files)
    build = scan_build(Build("torch", "1.12.0", "pypi", "linux-64", "11.3"), [wheel])
    assert build.executable_stack == bool(flags)


def test_an_extension_whose_tag_hides_its_glibc_is_judged_by_its_symbols(workspace):
    source = "#include <sys/random.h>\nint f(char *b) { return getrandom(b, 1, 0); }"
    extension(workspace, "quux", tag="py3-none-linux_x86_64", source=source)
    assert "quux 1.0 needs glibc 2.25" in said(
        locked(workspace, 'dependencies.pip = ["quux"]', "--glibc", "2.17")
    )
    assert locked(workspace, 'dependencies.pip = ["quux"]', "--glibc", "2.28")["success"]


@pytest.mark.parametrize(("needs", "scanned"), [(("libcudart.so.12",), "12.8"), ((), "13.0")])
def test_a_name_steers_the_plan_until_a_scan_shows_it_harmless(workspace, needs, scanned):
    workspace.torch("2.10.0", "12.8")
    workspace.torch("2.11.0", "13.0")
    extension(workspace, "quux-cuda12x", needs=needs)
    workspace.wheel("quux", "1.0", "quux-cuda12x")
    text = 'frameworks.torch = "*"\ndependencies.pip = ["quux"]'
    assert workspace.plan(text)["cuda"] == "12.8"
    assert locked(workspace, text)["plans"][0]["cuda"] == scanned


def test_a_wheels_name_alone_refuses_nothing_and_is_not_passed_over(workspace):
    workspace.torch("2.11.0", "13.0")
    extension(workspace, "quux-cu12")
    spec = workspace.spec('frameworks.torch = "*"\ndependencies.pip = ["quux-cu12"]')
    answer = workspace.ok("plan", "-f", spec, *AMPERE)
    assert "quux-cu12 1.0 loads cudart of CUDA 12, and the environment has CUDA 13.0" in said(answer)


def test_a_plain_name_goes_back_to_the_release_whose_source_package_suits_the_driver(workspace):
    workspace.split_cuda("12.4", "13.0")
    for version, part in (("1.0", "quux-cu12"), ("2.0", "quux-cu13"), ("3.0", "quux-cu13")):
        sdist(workspace, part, version)
        workspace.wheel("quux", version, f"{part}=={version}")
    assert names(workspace.plan('dependencies.pip = ["quux"]', OLD_DRIVER))["quux"] == "1.0"
    assert workspace.refusal('dependencies.pip = ["quux-cu13"]', OLD_DRIVER)[0] == "driver-too-old"


def test_a_plan_names_unknown_packages_that_may_hold_gpu_code(workspace):
    extension(workspace, "quux")
    workspace.wheel("pure", "1.0")
    text = 'dependencies.pip = ["quux", "pure"]'
    assert "not been measured: quux 1.0." in said(workspace.ok("plan", "-f", workspace.spec(text), *AMPERE))
    assert "not been measured" not in said(locked(workspace, text))


def test_a_package_in_which_the_scan_finds_nothing_is_not_named_afterwards(workspace):
    workspace.index.add("plain", "1.0", {"plain/__init__.py": "# for the CPU"}, tag=LINUX_WHEEL)
    text = 'dependencies.pip = ["plain"]'
    assert "not been measured: plain" in said(workspace.ok("plan", "-f", workspace.spec(text), *AMPERE))
    assert "not been measured" not in said(workspace.create(text))


def dll(folder, name, source, *links):
    gcc = [tool("x86_64-w64-mingw32-gcc"), "-shared", "-nostdlib", "-s", "-Wl,-e,0", "-o", name, "-xc", "-"]
    subprocess.run([*gcc, "-xnone", *links], input=source, text=True, cwd=folder, check=True)
    return (folder / name).read_bytes()


def test_a_windows_extension_is_compared_with_its_frameworks_exports(tmp_path):
    old, new = "int aoti_torch_old() {}", "int aoti_torch_new() {}"
    earlier = dll(tmp_path, "torch_cpu.dll", old)
    later = dll(tmp_path, "torch_cpu.dll", old + new)
    dll(tmp_path, "other.dll", "int aoti_torch_elsewhere() {}")
    calls = (
        "int aoti_torch_new(), aoti_torch_elsewhere(); int f() { aoti_torch_new(); aoti_torch_elsewhere(); }"
    )
    files = {"quux/_C.pyd": dll(tmp_path, "_C.pyd", calls, "torch_cpu.dll", "other.dll")}
    build = scan_package("quux", "1.0", "pypi", "win-64", make_wheel(tmp_path, "quux", "1.0", files))
    for version, library, missing in (("2.9", earlier, ["aoti_torch_new"]), ("2.10", later, [])):
        wheel = make_wheel(tmp_path, "torch", version, {"torch/lib/torch_cpu.dll": library})
        assert missing_symbols(build, [wheel]) == missing
