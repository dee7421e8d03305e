"""Prebuilt packages in place of sdists. Each vendor is a loopback server with the real one's layout."""

import shutil
from urllib.parse import quote

import pytest

from conda_gpuenv.catalog.packages import packages, vendors, vendors_of
from conda_gpuenv.install.wheel_cache import wheel_folder
from support.native import shared_library
from support.packages import PYTHON, WheelIndex, make_wheel
from support.workspace import AMPERE, MODERN, names, said

CP = f"cp{PYTHON.replace('.', '')}"
TAG = f"{CP}-{CP}-linux_x86_64"
FLASH = 'dependencies.pip = ["flash-attn"]\n'


@pytest.fixture
def vendor(workspace, serve, sdist, monkeypatch):
    """One server that mirrors every vendor, each in the folder of its key, and two releases of PyTorch."""
    server = serve(workspace.sandbox.folder / "vendors")
    mirrors = ", ".join(f"{key}: '{server.url}/{key}'" for key in vendors())
    with (workspace.sandbox.home / ".condarc").open("a") as file:
        file.write(f"plugins: {{gpuenv_vendor_mirrors: {{{mirrors}}}}}\n")
    monkeypatch.delenv("CONDA_PLUGINS_GPUENV_VENDOR_INDEXES")
    workspace.split_cuda("12.8")
    workspace.channel.add("cuda-nvcc", "12.8.93", depends=["cuda-version 12.8.*"])
    for version in ("2.8.0", "2.9.1"):
        workspace.torch(version)
    workspace.wheel("einops", "0.8")
    sdist("flash-attn", "2.8.3")
    return server


def publish(server, page, *wheels):
    """Add links to a page. As on GitHub and PyG's site, the files lie elsewhere."""
    page = server.folder / page
    page.parent.mkdir(parents=True, exist_ok=True)
    with page.open("a") as file:
        file.writelines(f'<a href="/{quote(str(w.relative_to(server.folder)))}">a</a>' for w in wheels)


def flash_attn(server, local, version="2.8.3", cubins=MODERN, tag=TAG):
    """As FlashAttention publishes it: the local version is in the file's name alone."""
    files = {"flash_attn/__init__.py": "", "flash_attn_2_cuda.so": shared_library("f.so", cubins=cubins)}
    wheel = make_wheel(server.folder / "files", "flash-attn", version, files, requires=["einops"], tag=tag)
    wheel = wheel.rename(wheel.with_name(f"flash_attn-{version}+{local}-{tag}.whl"))
    publish(server, f"flash-attn/v{version}/index.html", wheel)


def plan(workspace, text):
    answer = workspace.ok("plan", "-f", workspace.spec(text), *AMPERE)
    return names(answer["plans"][0]), answer


def test_the_wheel_for_this_framework_cuda_abi_and_python_is_taken(workspace, vendor):
    for local in ("cu12torch2.9cxx11abiFALSE", "cu13torch2.9cxx11abiTRUE", "cu12torch2.8cxx11abiTRUE"):
        flash_attn(vendor, local)
    flash_attn(vendor, "cu12torch2.9cxx11abiTRUE")
    flash_attn(vendor, "cu129torch2.9cxx11abiTRUE", tag="cp38-cp38-linux_x86_64")
    planned, answer = plan(workspace, FLASH)
    assert (planned["flash-attn"], planned["torch"]) == ("2.8.3+cu12torch2.9cxx11abitrue", "2.9.1")
    assert ("einops" in planned, answer["plans"][0]["toolchain"]) == (True, None)


def test_a_vendor_that_stopped_many_releases_ago_is_reached(workspace, vendor):
    for minor in range(10, 19):
        workspace.torch(f"2.{minor}.0")
    flash_attn(vendor, "cu12torch2.8cxx11abiTRUE")
    assert plan(workspace, FLASH)[0]["torch"] == "2.8.0"


def test_the_framework_steps_back_only_where_it_is_free_to(workspace, vendor):
    flash_attn(vendor, "cu12torch2.8cxx11abiTRUE")
    planned, answer = plan(workspace, FLASH)
    assert planned["torch"] == "2.8.0"
    assert "the plan has torch 2.8.0 for CUDA 12.8 and not torch 2.9.1" in said(answer)

    workspace.wheel("trainer", "1", "torch==2.8.0")
    workspace.wheel("trainer", "2", "torch==2.9.1")
    for text in (FLASH + 'frameworks.torch = ">=2.9"', 'dependencies.pip = ["flash-attn", "trainer"]'):
        planned, _ = plan(workspace, text)
        assert (planned["torch"], planned["flash-attn"], "cuda-nvcc" in planned) == ("2.9.1", "2.8.3", True)


def test_an_earlier_series_does_not_stand_in_unless_it_is_asked_for(workspace, vendor, sdist):
    sdist("flash-attn", "2.7.4")
    flash_attn(vendor, "cu12torch2.9cxx11abiTRUE", "2.7.4")
    assert plan(workspace, FLASH)[0]["flash-attn"] == "2.8.3"
    assert plan(workspace, 'dependencies.pip = ["flash-attn<2.8"]')[0]["flash-attn"].startswith("2.7.4+cu12")


@pytest.mark.parametrize(
    ("name", "version", "page"),
    [
        ("torch-sparse", "0.6.18+pt29cu128", "pyg/torch-2.9.0+cu128.html"),
        ("mmcv", "2.2.0", "openmmlab/cu128/torch2.9.0/index.html"),
        ("mamba-ssm", "2.3.2+cu.12.8.torch.2.9", "astral/cu128/mamba-ssm/index.html"),
        ("llama-cpp-python", "0.3.19", "llama-cpp-python/cu125/llama-cpp-python/index.html"),
    ],
)
def test_each_vendors_layout_is_read(workspace, vendor, sdist, name, version, page):
    sdist(name, version.partition("+")[0])
    wheel = make_wheel(vendor.folder / "files", name, version, tag=TAG)
    publish(vendor, page, wheel)
    planned, answer = plan(workspace, f'dependencies.pip = ["{name}"]')
    assert (planned[name], "cuda-nvcc" in planned) == (version, False)
    assert f"from {page.partition('/')[0]}/" in said(answer)


def test_deepspeed_keeps_its_compiler_and_never_moves_the_framework(workspace, vendor, sdist):
    sdist("deepspeed", "0.18.9")
    astral = WheelIndex(vendor.folder / "astral/cu128")
    for release, expected in (("2.8", "0.18.9"), ("2.9", "0.18.9+cu.12.8.torch.2.9")):
        astral.add("deepspeed", f"0.18.9+cu.12.8.torch.{release}", tag=TAG)
        planned, _ = plan(workspace, 'dependencies.pip = ["deepspeed"]')
        assert (planned["deepspeed"], planned["torch"], "cuda-nvcc" in planned) == (expected, "2.9.1", True)


def test_a_cuda_without_nvcc_is_no_obstacle(workspace, vendor):
    workspace.torch("2.7.1", "11.8")
    text = FLASH + 'frameworks.torch = "==2.7.1"'
    assert workspace.refusal(text)[0] == "toolchain-mismatch"
    flash_attn(vendor, "cu11torch2.7cxx11abiTRUE")
    assert plan(workspace, text)[0]["flash-attn"] == "2.8.3+cu11torch2.7cxx11abitrue"


@pytest.mark.parametrize(
    "setting", ["sources.vendor-indexes = false", 'variables.FLASH_ATTN_CUDA_ARCHS = "80"']
)
def test_the_off_switch_or_a_build_switch_means_a_compile(workspace, vendor, setting):
    flash_attn(vendor, "cu12torch2.9cxx11abiTRUE")
    assert "cuda-nvcc" in plan(workspace, FLASH + setting)[0]
    assert not [path for path in vendor.requests if "flash" in path]


@pytest.mark.parametrize("part", ["/flash-attn/v", "/files/"])
def test_a_vendor_that_fails_costs_a_warning(workspace, vendor, part):
    flash_attn(vendor, "cu12torch2.9cxx11abiTRUE")
    vendor.faults[part] = ["login"] * 50
    planned, answer = plan(workspace, FLASH)
    assert "cuda-nvcc" in planned
    assert "The vendor index flash-attn was not consulted" in said(answer)


def test_a_wheel_without_the_cards_kernels_is_scanned_and_passed_over(workspace, vendor):
    flash_attn(vendor, "cu12torch2.9cxx11abiTRUE", cubins=("90",))
    flash_attn(vendor, "cu12torch2.8cxx11abiTRUE")
    spec = workspace.spec(FLASH)
    workspace.ok("lock", "-f", spec, *AMPERE)
    assert "torch2.8cxx11abiTRUE" in spec.with_suffix(".lock").read_text()


def test_a_lock_installs_and_exports_from_the_vendor_and_an_update_keeps_it(workspace, vendor, sdist):
    flash_attn(vendor, "cu12torch2.8cxx11abiTRUE")
    spec = workspace.spec(FLASH)
    workspace.ok("lock", "-f", spec, *AMPERE)
    lock = spec.with_suffix(".lock")
    shutil.rmtree(wheel_folder())
    workspace.ok("create", "--lock", lock, "-p", workspace.prefix, "-y", "--no-check", *AMPERE)
    assert workspace.output("import flash_attn; print('imported')") == "imported"
    _, printed = workspace.text("export", "--lock", lock, "--format", "requirements", *AMPERE)
    assert f"flash-attn @ {vendor.url}/files/flash_attn-2.8.3" in printed.out

    sdist("flash-attn", "2.9.0")
    _, printed = workspace.text("update", "-f", spec, "-p", workspace.prefix, "--dry-run", *AMPERE)
    assert "up to date" in printed.out


def test_condas_build_comes_with_condas_framework(workspace, sdist):
    workspace.split_cuda("12.8").torch("2.9.1")
    workspace.channel.add("cuda-nvcc", "12.8.93", depends=["cuda-version 12.8.*"])
    workspace.channel.add("cudnn", "9.10.2.21", depends=["cuda-version >=12,<13"])
    workspace.python_package("numpy", "2.2.0")
    cuda = ["cuda-version >=12.8,<13", "cuda-cudart", "libcublas", "cudnn >=9.10"]
    workspace.python_package("pytorch", "2.8.0", module="torch", build="cuda128_generic", depends=cuda)
    sdist("torch-cluster", "1.6.3")
    text = 'dependencies.pip = ["torch-cluster"]\n'
    workspace.python_package("pytorch_cluster", "1.6.3", build="cpu_0", depends=["pytorch >=2.8,<2.9"])
    assert "cuda-nvcc" in plan(workspace, text)[0]

    workspace.python_package("pytorch_cluster", "1.6.3", build="cuda128_0", depends=["pytorch >=2.8,<2.9"])
    planned, _ = plan(workspace, text)
    assert ({"pytorch", "pytorch_cluster"} <= {*planned}, {"torch-cluster", "cuda-nvcc"} & {*planned}) == (
        True,
        set(),
    )
    assert "cuda-nvcc" in plan(workspace, text + 'frameworks.torch.source = "pypi"')[0]


def test_packages_that_share_a_vendor_describe_it_alike():
    for package in packages().values():
        assert all(vendor == vendors()[vendor.key] for vendor in vendors_of(package) if vendor.page)


def test_no_binary_takes_no_prebuilt_wheel(workspace, vendor):
    flash_attn(vendor, "cu12torch2.9cxx11abiTRUE")
    planned, answer = plan(workspace, FLASH + 'sources.no-binary = ["Flash_Attn"]\n')
    assert planned["flash-attn"] == "2.8.3"
    assert answer["plans"][0]["toolchain"]
