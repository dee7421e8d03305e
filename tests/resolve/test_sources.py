"""The user's mirrors and the vendors' indexes, as loopback servers with the same layouts."""

import socket

import pytest

from conda_gpuenv.indexes.network import Network
from conda_gpuenv.indexes.settings import read_pip_settings
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.resolve.uv.solver import UvRequest, UvSolver
from support import fakes
from support.packages import LINUX_WHEEL, SITE_PACKAGES, Channel, WheelIndex, make_wheel
from support.sandbox import codes
from support.workspace import AMPERE, MODERN, PASCAL, names, said


@pytest.fixture
def vendor(workspace):
    folder = workspace.sandbox.folder / "vendor"
    folder.mkdir()
    return folder


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def mirrors(**urls):
    return "[sources.vendor-indexes]\n" + "".join(f'{key} = "{url}"\n' for key, url in urls.items())


def test_pytorchs_index_serves_the_framework_and_its_companions_and_nothing_else(workspace, vendor, serve):
    cu126 = WheelIndex(vendor / "cu126")
    workspace.torch("2.11.0", "13.0", requires=["sympy"])
    workspace.torch("2.11.0+cu126", "12.6", ("60", *MODERN), index=cu126, requires=["sympy"])
    workspace.wheel("torchvision", "0.26.0", "torch==2.11.0")
    cu126.add("torchvision", "0.26.0+cu126", requires=["torch==2.11.0"])
    workspace.wheel("sympy", "1.13")
    cu126.add("sympy", "99")
    server = serve(vendor)
    plan = workspace.plan('dependencies.pip = ["torchvision"]\n' + mirrors(pytorch=server.url), PASCAL)
    assert plan["frameworks"]["torch"] == {"version": "2.11.0", "source": "vendor", "evidence": "documented"}
    assert (names(plan)["torchvision"], names(plan)["sympy"]) == ("0.26.0+cu126", "1.13")
    assert not any("sympy" in path for path in server.requests)


def test_paddles_page_of_links_names_the_cuda_in_the_version(workspace, vendor, serve):
    workspace.cuda_11().paddle("2.4.2")
    workspace.channel.add("cudatoolkit", "11.7.1")
    page = vendor / "whl/linux/mkl/avx"
    wheels = [make_wheel(page, "paddlepaddle-gpu", f"2.6.1.post{n}", tag=LINUX_WHEEL) for n in (117, 120)]
    (page / "stable.html").write_text("".join(f'<a href="{wheel.name}">x</a>' for wheel in wheels))
    sources = mirrors(**{"paddle": serve(vendor).url, "paddle-conda": Channel(vendor / "conda").url})
    plan = workspace.plan('frameworks.paddle = "==2.6.1"\n' + sources, ("--gpu", "T4", "--driver", "470"))
    assert (names(plan)["paddlepaddle-gpu"], plan["cuda"]) == ("2.6.1.post117", "11.7")
    assert [(r["cuda"], r["code"]) for r in plan["rejected"]] == [("12.0", "driver-too-old")]


def test_paddle_3_has_one_file_name_on_every_index_and_each_target_locks_its_own(workspace, vendor, serve):
    workspace.cuda_11()
    for tag, cuda in (("cu118", "11.8"), ("cu126", "12.6")):
        runtime = f"nvidia-cuda-runtime-cu{cuda[:2]}"
        workspace.wheel(runtime, f"{cuda}.1")
        files, index = fakes.paddle(cuda=cuda), WheelIndex(vendor / "packages/stable" / tag)
        index.add("paddlepaddle-gpu", "3.1.0", files, requires=[f"{runtime}=={cuda}.1"], tag=LINUX_WHEEL)
    targets = "".join(
        f'targets.d{driver} = {{ gpus = ["T4"], driver = "{driver}" }}\n' for driver in (470, 560)
    )
    sources = mirrors(**{"paddle": serve(vendor).url, "paddle-conda": Channel(vendor / "conda").url})
    spec = workspace.spec('frameworks.paddle = "3"\n' + targets + sources)
    assert [plan["cuda"] for plan in workspace.ok("lock", "-f", spec)["plans"]] == ["11.8", "12.6"]
    workspace.ok("export", "--lock", "spec.lock", "--format", "folder", "-o", "out")
    wheels = list((workspace.sandbox.folder / "out").rglob("paddlepaddle_gpu-*"))
    assert len({wheel.read_bytes() for wheel in wheels}) == 2


def test_paddles_conda_channel_gives_only_paddle(workspace, vendor, serve):
    workspace.cuda_11()
    channel = Channel(vendor / "conda")
    files = {f"{SITE_PACKAGES}/{path}": content for path, content in fakes.paddle().items()}
    depends = ["python", "numpy <2", "cudatoolkit 11.8.*", "cudnn >=8.6,<9"]
    channel.add("paddlepaddle-gpu", "2.6.1", files, build="gpu_cuda11.8_many_linux", depends=depends)
    channel.add("numpy", "1.99")
    url = serve(vendor).url
    plan = workspace.plan(
        'frameworks.paddle = "*"\n' + mirrors(**{"paddle": url, "paddle-conda": f"{url}/conda"})
    )
    assert plan["frameworks"]["paddle"]["source"] == "vendor"
    assert (names(plan, "conda")["paddlepaddle-gpu"], names(plan)["numpy"]) == ("2.6.1", "1.26.4")


def test_an_unreachable_vendor_costs_a_warning_and_a_refusal_says_so(workspace, closed_port):
    workspace.torch("2.11.0", "13.0")
    spec = workspace.spec('frameworks.torch = "*"\n' + mirrors(pytorch=closed_port))
    assert codes(workspace.ok("plan", "-f", spec, *AMPERE), "warning") == ["source-unreachable"]
    answer = workspace.run("plan", "-f", spec, *PASCAL)
    assert codes(answer)[0] == "gpu-unsupported"
    assert "pytorch was not consulted" in said(answer)


@pytest.mark.parametrize("key", ["index-url", "channels"])
def test_an_unreachable_source_of_the_users_own_is_a_refusal(workspace, closed_port, key):
    value = f'["{closed_port}/channel"]' if key == "channels" else f'"{closed_port}"'
    assert workspace.refusal(f'frameworks.torch = "*"\nsources.{key} = {value}')[0] == "source-unreachable"


@pytest.mark.parametrize("status", [401, 429, 503])
def test_an_index_that_fails_for_a_dependency_is_not_taken_for_a_conflict(
    workspace, serve, configure, status
):
    workspace.wheel("app", "1.0")
    server = serve(workspace.index.folder)
    server.faults["/app/"] = [status] * 99
    configure(PIP_INDEX_URL=server.url, PIP_RETRIES="0")
    assert workspace.refusal('dependencies.pip = ["app"]')[0] == "source-unreachable"


def test_passwords_work_and_reach_neither_the_screen_nor_the_lock(workspace, serve):
    workspace.cuda_11().paddle(requires=["numpy", "app"])
    workspace.wheel("app", "1.0")
    url = serve(workspace.sandbox.folder, credentials="user:s3cret").url.replace("//", "//user:s3cret@")
    sources = f'sources = {{ channels = ["{url}/channel"], index-url = "{url}/index" }}'
    spec = workspace.spec('frameworks.paddle = "*"\n' + sources)
    for command in (["plan", "-v"], ["lock"], ["export"], ["create", "-y", "-p", workspace.prefix]):
        status, printed = workspace.text(*command, "-f", spec, *AMPERE)
        assert status == 0, printed.err
        assert "s3cret" not in printed.out + printed.err
    written = [spec.with_suffix(".lock"), *(p for p in workspace.prefix.rglob("*") if p.is_file())]
    assert not [path for path in written if b"s3cret" in path.read_bytes()]


def test_a_damaged_cache_costs_only_time(workspace, serve, configure):
    workspace.cuda_11().paddle(requires=["numpy", "app"])
    workspace.wheel("app", "1.0")
    caches = workspace.sandbox.folder / "caches"
    url = serve(workspace.index.folder).url
    configure(PIP_INDEX_URL=url, UV_CACHE_DIR=str(caches / "uv"), CONDA_GPUENV_CACHE_DIR=str(caches / "ours"))
    expected = workspace.plan('frameworks.paddle = "*"')
    for path in (path for path in caches.rglob("*") if path.is_file() and not path.name.startswith(".")):
        path.write_bytes(b"\x93damaged")
    assert workspace.plan('frameworks.paddle = "*"') == expected


def test_offline_plans_from_what_an_earlier_plan_read_and_says_so_otherwise(workspace, serve, configure):
    workspace.cuda_11().paddle(requires=["numpy", "app"])
    workspace.wheel("app", "1.0")
    server = serve(workspace.sandbox.folder)
    workspace.sandbox.use_channels(f"{server.url}/channel")
    configure(PIP_INDEX_URL=f"{server.url}/index")
    spec, offline = 'frameworks.paddle = "*"', (*AMPERE, "--offline")
    code, text = workspace.refusal(spec, offline)
    assert (code, "without --offline" in text) == ("source-unreachable", True)
    online = workspace.plan(spec)
    server.requests.clear()
    assert workspace.plan(spec, offline) == online
    assert server.requests == []


def test_a_named_channel_is_kept_for_a_framework_and_for_cudnn(workspace):
    own = Channel(workspace.sandbox.folder / "mychannel")
    workspace.split_cuda("12.6")
    for channel, torch, cudnn in ((workspace.channel, "2.6.0", "9.10.2.21"), (own, "2.5.1", "9.8.0.87")):
        channel.add("pytorch", torch, build="cuda126_0", depends=["cuda-version >=12.6,<13", "cudnn >=9.3"])
        channel.add("cudnn", cudnn)
    planned = names(workspace.plan(f'dependencies.conda = ["{own.url}::pytorch", "{own.url}::cudnn"]'))
    assert (planned["pytorch"], planned["cudnn"]) == ("2.5.1", "9.8.0.87")


@pytest.fixture
def index_server(workspace, serve, configure):
    """Like many mirrors, it sends no ETag."""
    server = serve(workspace.sandbox.folder)
    configure(PIP_INDEX_URL=f"{server.url}/index")
    return server


def test_add_reads_only_the_new_pages_and_takes_the_newest_that_they_list(workspace, index_server):
    for name in ("old", "part"):
        workspace.wheel(name, "1.0")
    workspace.wheel("new", "1.0", "part")
    workspace.plan('dependencies.pip = ["new"]')
    workspace.create('dependencies.pip = ["old"]')
    workspace.wheel("part", "2.0")
    index_server.requests.clear()
    workspace.ok("add", "-y", "--pip", "new", "-p", workspace.prefix)
    assert workspace.output("import part; print(part.VERSION)") == "2.0"
    assert "/index/old/" not in index_server.requests


def test_what_uv_happens_to_have_cached_decides_no_version(workspace, index_server):
    for version in ("1.0", "2.0", "3.0"):
        workspace.wheel("part", version)
    workspace.plan('dependencies.pip = ["part==1.0"]')
    solver = UvSolver(Network(read_pip_settings()), workspace.sandbox.folder)
    found = [
        solver.solve(UvRequest((line,), "3.12.0"), Machine("linux-64"), {}).packages[0].version
        for line in ("part", "part<3")
    ]
    assert found == ["3.0", "2.0"]
