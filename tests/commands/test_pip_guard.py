"""Real pip and uv in an environment that we made, against a local index."""

import shutil
import sys
from pathlib import Path

import pip
import pytest

from conda_gpuenv import api
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.pip_guard import guard_files
from conda_gpuenv.prefix.record import Record, write_record
from conda_gpuenv.prefix.wiring import wire
from conda_gpuenv.runtime.loader.pip_guard import CONSTRAINTS
from support import fakes
from support.packages import SITE_PACKAGES, Link, make_wheel
from support.tools import tool
from support.workspace import AMPERE

UV = Path(sys.executable).with_name("uv")
OFF = {"CONDA_GPUENV_PIP_GUARD": "off"}
TORCH = {"torch": {"version": "2.5.1", "source": "conda"}}
SPEC = 'frameworks.paddle = "2.6"\ndependencies.pip = ["ocr"]\n'


def add_pip(prefix):
    fakes.put(prefix, {f"{SITE_PACKAGES}/pip": Link(Path(pip.__file__).parent)})


def run_pip(workspace, *arguments, env=None):
    """By full path, with no activation."""
    quiet = {"PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    done = workspace.sandbox.run(
        workspace.prefix / "bin/python", "-m", "pip", *arguments, env=quiet | (env or {})
    )
    return done.returncode, done.stdout + done.stderr


def run_uv(workspace, *arguments, env=None):
    """After the environment's own activation script."""
    script = '. "$CONDA_PREFIX/etc/conda/activate.d/zz-conda-gpuenv.sh"; exec "$@"'
    command = [UV, "pip", *arguments, "--no-config", "--python", workspace.prefix / "bin/python"]
    variables = {"CONDA_PREFIX": str(workspace.prefix), "UV_DEFAULT_INDEX": workspace.index.url}
    done = workspace.sandbox.run("sh", "-c", script, "sh", *command, env=variables | (env or {}))
    return done.returncode, done.stdout + done.stderr


def versions(workspace):
    return {name: package.version for name, package in Environment(workspace.prefix).distributions.items()}


@pytest.fixture
def paddle(workspace):
    """`ocr` requires the CPU twin, and a wheel of a library that comes from conda."""
    workspace.cuda_11().paddle()
    workspace.wheel("ocr", "1.0", "paddlepaddle>=2.5", "nvidia-cudnn-cu11")
    for name, version in [("paddlepaddle", "2.6.2"), ("nvidia-cudnn-cu11", "8.9.7.29")]:
        workspace.wheel(name, version)
    workspace.create(SPEC)
    add_pip(workspace.prefix)
    return workspace


@pytest.fixture
def torch(workspace):
    """conda's torch, with only an .egg-info, beside wheels."""
    made = fakes.FakeEnvironment(workspace.prefix, conda=True)
    metadata = "Metadata-Version: 2.1\nName: torch\nVersion: 2.5.1\n"
    files = {"torch/__init__.py": "", "torch-2.5.1-py3.12.egg-info/PKG-INFO": metadata}
    made.conda("pytorch", "2.5.1", {f"{SITE_PACKAGES}/{name}": text for name, text in files.items()})
    wheels = ("onnxruntime-gpu", "faiss-gpu-cu12", "nvidia-cudnn-cu12", "nvidia-cusparselt-cu12")
    for name in wheels:
        made.wheel(name, "1.0")
    made.wheel("fused-ops", "1.0", {"fused_ops.so": ""}, requires=["torch"])
    made.wheel("trainer", "1.0", requires=["torch"]).wheel("xformers", "1.0")
    ours = dict.fromkeys([*wheels, "fused-ops", "trainer"], "")
    workspace.record = Record(frameworks=TORCH, requested=("pytorch",), pip=ours)
    rewire(workspace)
    add_pip(workspace.prefix)
    for version in ("2.5.1", "2.5.1+cpu", "2.9.0"):
        workspace.wheel("torch", version)
    workspace.wheel("app", "1.0", "torch>=2")
    workspace.wheel("app", "2.0", "torch>=2.9")
    return workspace


def rewire(workspace):
    write_record(workspace.prefix, workspace.record)
    wire(workspace.prefix)


def test_what_is_pinned_and_what_is_forbidden(torch):
    lines = set((torch.prefix / CONSTRAINTS).read_text().splitlines()[1:])
    pinned = {line.partition("===")[0] for line in lines if "===" in line}
    assert pinned == {"torch", *torch.record.pip} - {"trainer"}
    forbidden = ("onnxruntime", "faiss-cpu", "faiss-gpu-cu11", "nvidia-cudnn-cu13", "nvidia-cusparselt-cu13")
    assert {f"{name}<0" for name in forbidden} <= lines
    assert guard_files(Environment(torch.prefix), Record()) == {}


@pytest.mark.parametrize("run", [run_pip, run_uv])
def test_an_install_takes_what_fits_or_reports_a_conflict(torch, run):
    torch.wheel("onnxruntime", "1.0")
    assert run(torch, "install", "--upgrade", "app", "torch")[0] == 0
    for wanted in ("app==2.0", "onnxruntime"):
        status, output = run(torch, "install", wanted)
        assert status == 1
        expected = ("(constraint)", "CONDA_GPUENV_PIP_GUARD") if run is run_pip else ("No solution",)
        assert all(words in output for words in expected), output
    assert versions(torch)["app"] == "1.0"
    assert versions(torch).keys().isdisjoint({"torch", "onnxruntime"})  # no wheel of either came


def test_reinstalling_does_not_put_a_wheel_over_condas_package(torch):
    status, output = run_pip(torch, "install", "--force-reinstall", "app")
    assert status == 1 and "(constraint) torch" in output
    assert run_pip(torch, "install", "--force-reinstall", "--no-deps", "app==1.0")[0] == 0
    assert "torch" not in versions(torch)


@pytest.mark.parametrize(
    "place", ["PIP_CONSTRAINT", "home/.config/pip/pip.conf", "my env/pip.conf", "UV_CONSTRAINT"]
)
def test_the_users_own_constraints_hold_too(torch, place):
    for version in ("1.0", "2.0"):
        torch.wheel("table", version)
    own = torch.sandbox.write("own.txt", "table<2")
    del torch.sandbox.env["PIP_CONFIG_FILE"]
    # The variables outrank whatever index the machine's own files name.
    env = {"PIP_EXTRA_INDEX_URL": torch.index.url, "PIP_FIND_LINKS": str(torch.index.folder)}
    if place.endswith(".conf"):
        torch.sandbox.write(place, f"[install]\nconstraint = {own}\n")
    else:
        env[place] = str(own)
    run = run_uv if place.startswith("UV") else run_pip
    assert run(torch, "install", "table", "app", env=env)[0] == 0
    assert (versions(torch)["table"], versions(torch)["app"]) == ("1.0", "1.0")


def test_the_way_out_and_that_pip_does_not_undo_it(torch):
    for version in ("1.0", "2.0"):
        torch.wheel("onnxruntime-gpu", version)
    assert run_pip(torch, "install", "--upgrade", "onnxruntime-gpu", env=OFF)[0] == 0
    assert run_pip(torch, "install", "onnxruntime-gpu")[0] == 0
    assert versions(torch)["onnxruntime-gpu"] == "2.0"

    torch.record = Record(frameworks=TORCH, requested=("pytorch",), variables=OFF)
    rewire(torch)
    assert run_uv(torch, "install", "app==2.0")[0] == 0
    assert versions(torch)["torch"] == "2.9.0"


def test_isolated_builds_and_other_targets_are_free(torch):
    settings = 'requires = ["torch==2.9.0"]\nbuild-backend = "backend"\nbackend-path = ["."]'
    folder = torch.sandbox.write("source/pyproject.toml", f"[build-system]\n{settings}\n").parent
    wheel = make_wheel(folder, "built", "1.0")
    (folder / "backend.py").write_text(
        "import shutil, torch\nassert torch.VERSION == '2.9.0'\n"
        f"def build_wheel(to, *_, **__): shutil.copy({wheel.name!r}, to); return {wheel.name!r}"
    )
    status, output = run_pip(torch, "install", folder)
    assert status == 0, output
    assert run_pip(torch, "install", "--target", "elsewhere", "torch==2.9.0")[0] == 0
    assert "torch" not in versions(torch)


def test_the_oldest_python_and_its_pip(torch):
    python = tool("python3.6/bin/python")
    old_site, site = torch.prefix / "lib/python3.6/site-packages", torch.prefix / SITE_PACKAGES
    (site / "pip").unlink()
    shutil.copytree(site, old_site)
    files = {"bin/python": Link(python), "pyvenv.cfg": f"home = {python.parent}\n"}
    fakes.put(torch.prefix, files)
    fakes.put(old_site, {"pip": Link(python.parents[1] / "lib/python3.6/site-packages/pip")})
    status, output = run_pip(torch, "install", "app==2.0")
    assert status == 1 and "(constraint) torch===2.5.1" in output and "CONDA_GPUENV_PIP_GUARD" in output
    assert "Successfully installed app-1.0\n" in run_pip(torch, "install", "--upgrade", "app", "torch")[1]


def test_pip_check_passes_and_placeholders_go_with_their_need(paddle):
    status, output = run_pip(paddle, "check")
    assert status == 0, output
    paddle.wheel("layout", "1.0", "ocr", "paddlepaddle")
    assert run_uv(paddle, "install", "layout")[0] == 0
    assert run_pip(paddle, "install", "--upgrade", "paddlepaddle")[0] == 0
    assert "paddlepaddle" not in versions(paddle)
    assert api.diagnose(paddle.prefix).healthy

    assert run_uv(paddle, "uninstall", "layout")[0] == 0
    paddle.paddle("2.6.1")
    spec = paddle.spec('frameworks.paddle = "==2.6.1"')
    paddle.ok("update", "-f", spec, "-p", paddle.prefix, "-y", "--installer", "pip", *AMPERE)
    assert versions(paddle)["paddlepaddle-gpu"] == "2.6.1"
    assert not list(paddle.prefix.glob(f"{SITE_PACKAGES}/paddlepaddle-*"))
    assert {"paddlepaddle<0", "paddlepaddle-gpu===2.6.1"} <= set(
        (paddle.prefix / CONSTRAINTS).read_text().split()
    )


def test_an_older_environment_gains_the_guard_and_a_clone_keeps_it(paddle, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr("conda_gpuenv.prefix.wiring.guard_files", lambda *_: {})
        wire(paddle.prefix)
    assert run_pip(paddle, "check")[0] == 1
    assert api.diagnose(paddle.prefix).healthy
    paddle.ok("update", "-f", paddle.spec(SPEC), "-p", paddle.prefix, "-y", *AMPERE)

    (paddle.prefix / SITE_PACKAGES / "pip").unlink()
    original, paddle.prefix = paddle.prefix, paddle.prefix.with_name("new place") / "env"
    paddle.sandbox.conda("create", "-y", "--clone", original, "-p", paddle.prefix, check=True)
    shutil.rmtree(original)
    add_pip(paddle.prefix)
    paddle.paddle("2.6.1")
    assert "(constraint)" in run_pip(paddle, "install", "paddlepaddle-gpu==2.6.1")[1]
    assert "No solution" in run_uv(paddle, "install", "paddlepaddle-gpu==2.6.1")[1]


def test_pip_and_uv_keep_to_the_limits_of_the_catalog_and_of_the_gpu_packages(workspace):
    workspace.cuda_11().paddle(requires=["numpy>=1.13", "proto<4"])
    for name, version in [("paddleocr", "2.9"), ("paddleocr", "3.0"), ("proto", "3.1"), ("proto", "4.0")]:
        workspace.wheel(name, version)
    workspace.wheel("numpy", "2.2.0")
    workspace.wheel("modern", "1.0", "numpy>=2")
    workspace.wheel("plain", "1.0", "proto")
    workspace.create('frameworks.paddle = "2.6"')
    add_pip(workspace.prefix)
    assert run_pip(workspace, "install", "--upgrade", "paddleocr", "proto")[0] == 0
    assert run_pip(workspace, "install", "modern")[0] and run_uv(workspace, "install", "modern")[0]
    assert run_pip(workspace, "install", "--force-reinstall", "proto")[0] == 0
    assert [versions(workspace)[name] for name in ("paddleocr", "proto", "numpy")] == ["2.9", "3.1", "1.26.4"]
    # A change that was made with the guard off stays.
    assert run_pip(workspace, "install", "proto==4.0", env=OFF)[0] == 0
    assert run_pip(workspace, "install", "plain")[0] == 0
    assert versions(workspace)["proto"] == "4.0"
