"""When the vendors are asked, where, and what happens if they do not deliver. All hosts are loopback."""

import json
import shutil
import subprocess

import pytest

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.indexes import network, uv
from support import fakes
from support.packages import LINUX_WHEEL, WheelIndex, make_wheel
from support.sandbox import codes
from support.workspace import AMPERE, PASCAL, names, said

TORCH = 'frameworks.torch = "*"\n'
VISION = 'dependencies.pip = ["torchvision"]\n'


@pytest.fixture
def pytorch(workspace, serve, configure, monkeypatch):
    """A server in the place of PyTorch's own index, with a newer torch than the user's index has."""
    server = serve(workspace.sandbox.folder / "vendor")
    server.cu126 = WheelIndex(server.folder / "cu126")
    workspace.torch("2.7.0", "12.6")
    workspace.wheel("torchvision", "0.22.0", "torch==2.7.0")
    workspace.torch("2.11.0+cu126", "12.6", ("60", "75", "86"), index=server.cu126)
    server.cu126.add("torchvision", "0.26.0+cu126", requires=["torch==2.11.0"])
    monkeypatch.setitem(vars(frameworks()["torch"].vendor[0]), "url", server.url)
    monkeypatch.delenv("CONDA_PLUGINS_GPUENV_VENDOR_INDEXES")
    return server


def condarc(workspace, **mirrors):
    with (workspace.sandbox.home / ".condarc").open("a") as file:
        file.write(f"plugins: {json.dumps({'gpuenv_vendor_mirrors': mirrors})}\n")


def plan(workspace, text, machine=AMPERE):
    answer = workspace.ok("plan", "-f", workspace.spec(text), *machine)
    return names(answer["plans"][0]), answer


def test_a_private_index_turns_the_vendor_off_and_the_plan_says_what_that_cost(workspace, pytorch):
    planned, answer = plan(workspace, TORCH)
    assert (planned["torch"], pytorch.requests) == ("2.7.0", [])
    assert "not a mirror of PyPI. They hold releases up to 2." in said(answer)
    assert plan(workspace, TORCH + "sources.vendor-indexes = true")[0]["torch"] == "2.11.0+cu126"


def test_a_proxy_of_all_of_pypi_leaves_the_vendor_on(workspace, pytorch):
    workspace.wheel("sampleproject", "4.0.0")
    planned, answer = plan(workspace, TORCH)
    assert (planned["torch"], "not consulted" in said(answer)) == ("2.11.0+cu126", False)


def test_a_mirror_with_pypis_paths_leaves_the_vendor_on_beside_an_extra_index(workspace, pytorch, configure):
    folder = workspace.index.folder
    wheel, path = next(folder.glob("torch/*.whl")), f"packages/4a/0f/{'c' * 60}"
    (folder / path).mkdir(parents=True)
    shutil.move(wheel, folder / path)
    (folder / "torch/index.html").write_text(f'<a href="../{path}/{wheel.name}">{wheel.name}</a>')
    configure(PIP_EXTRA_INDEX_URL=WheelIndex(workspace.sandbox.folder / "team").url)
    assert plan(workspace, TORCH)[0]["torch"] == "2.11.0+cu126"


def test_condarc_names_a_mirror_for_plans_and_locks_but_stays_out_of_the_lock(workspace, pytorch, serve):
    mirror = serve(pytorch.folder)
    condarc(workspace, pytorch=mirror.url)
    spec = workspace.spec(TORCH)
    workspace.ok("lock", "-f", spec, *AMPERE)
    lock = spec.with_suffix(".lock").read_text()
    assert ("2.11.0+cu126" in lock, mirror.url in lock, pytorch.requests) == (True, False, [])


def test_condarc_with_an_unknown_vendor_names_the_known_ones(workspace, pytorch):
    condarc(workspace, torch=pytorch.url)
    code, text = workspace.refusal(TORCH)
    assert (code, "gpuenv_vendor_mirrors" in text, "pytorch" in text) == ("invalid-file", True, True)


def test_a_flat_mirror_survives_init_and_then_plans_and_creates(workspace, pytorch, serve):
    page = workspace.sandbox.folder / "aliyun/pytorch-wheels/cu126"
    make_wheel(page, "xformers", "0.0.35+cu126", {"xformers/__init__.py": "import torch"})
    for wheel in pytorch.cu126.folder.glob("*/*.whl"):
        shutil.copy(wheel, page)
    links = [wheel.name.replace("+", "&#43;") for wheel in page.iterdir()]
    (page / "index.html").write_text("".join(f'<td><a href="{link}">{link}</a></td>' for link in links))
    url = f"{serve(page.parents[1]).url}/pytorch-wheels/cu126"
    given = workspace.spec(f"-f {url}\ntorch==2.11.0\ntorchvision\nxformers\n", "requirements.txt")
    workspace.ok("init", "--from", given, "-o", "made.toml")
    answer = workspace.ok("create", "-f", "made.toml", "-p", workspace.prefix, "-y", "--no-check", *AMPERE)
    planned = names(answer["plans"][0])
    assert [planned[name] for name in ("torch", "torchvision", "xformers")] == [
        "2.11.0+cu126",
        "0.26.0+cu126",
        "0.0.35+cu126",
    ]
    assert (codes(answer, "warning"), pytorch.requests) == ([], [])


@pytest.mark.parametrize("part", ["/torch-2", "/torchvision-0", "/cu"])
def test_a_vendor_that_answers_403_is_left_out_with_a_warning(workspace, pytorch, part):
    pytorch.faults[part] = [403] * 99
    planned, answer = plan(workspace, VISION + "sources.vendor-indexes = true")
    assert (planned["torch"], planned["torchvision"]) == ("2.7.0", "0.22.0")
    assert codes(answer, "warning") == ["source-unreachable"]


def test_a_vendor_that_serves_metadata_but_no_wheel_is_left_out(workspace, pytorch):
    folder = pytorch.cu126.folder / "torchvision"
    wheel = next(folder.glob("*.whl"))
    wheel.with_suffix(".whl.metadata").write_text("Name: torchvision\nRequires-Dist: torch==2.11.0\n")
    (folder / "index.html").write_text(f'<a href="{wheel.name}" data-core-metadata="true">x</a>')
    wheel.unlink()
    planned, answer = plan(workspace, VISION + "sources.vendor-indexes = true")
    assert (planned["torchvision"], codes(answer, "warning")) == ("0.22.0", ["source-unreachable"])


@pytest.mark.parametrize("asked", ["torchvision", "torchvision<1"])
def test_the_pure_python_torchvision_at_the_vendors_root_is_not_planned(workspace, pytorch, asked):
    shutil.rmtree(pytorch.cu126.folder / "torchvision")
    pytorch.cu126.add("torchvision", "0.1.6")
    pytorch.cu126.add("torchvision", "0.2.0", requires=["torch"], tag="py2.py3-none-any")
    planned, _ = plan(workspace, f'dependencies.pip = ["{asked}"]\nsources.vendor-indexes = true')
    assert (planned["torch"], planned["torchvision"]) == ("2.7.0", "0.22.0")


def test_the_cpu_wheels_on_paddles_gpu_page_are_passed_over(workspace, serve):
    workspace.cuda_11()
    index = WheelIndex(workspace.sandbox.folder / "vendor/packages/stable/cu118")
    workspace.paddle("2.6.1", index=index)
    make_wheel(index.folder / "paddlepaddle-gpu", "paddlepaddle", "2.6.2", fakes.paddle(()), tag=LINUX_WHEEL)
    index.relist("paddlepaddle-gpu")
    url = serve(index.folder.parents[2]).url
    sources = f'sources.vendor-indexes = {{ paddle = "{url}", paddle-conda = "{workspace.channel.url}" }}'
    assert plan(workspace, 'frameworks.paddle = "*"\n' + sources)[0]["paddlepaddle-gpu"] == "2.6.1"


def test_a_later_tag_is_found_and_the_absent_ones_cost_no_warning(workspace, pytorch):
    tag, *absent = frameworks()["torch"].vendor[0].later_tags
    workspace.torch(f"2.99.0+{tag}", f"{tag[2:4]}.{tag[4:]}", index=WheelIndex(pytorch.folder / tag))
    pytorch.faults = {absent[0]: [403] * 9, absent[1]: ["login"] * 9}
    planned, answer = plan(workspace, TORCH + "sources.vendor-indexes = true")
    assert (planned["torch"], codes(answer, "warning")) == (f"2.99.0+{tag}", [])


def test_the_tag_that_a_version_names_is_asked(workspace, pytorch):
    workspace.torch("2.6.0+cu125", "12.5", ("60", "86"), index=WheelIndex(pytorch.folder / "cu125"))
    text = 'dependencies.pip = ["torch==2.6.0+cu125"]\nsources.vendor-indexes = true'
    assert plan(workspace, text, PASCAL)[0]["torch"] == "2.6.0+cu125"


def test_an_index_is_trusted_once_the_system_trusts_its_issuer(workspace, serve, configure, monkeypatch):
    folder = workspace.sandbox.folder
    (folder / "system").mkdir()
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for command in (
        f"{new} -subj /CN=company -keyout ca.key -out system/ca.pem",
        f"{new} -subj /CN=index -keyout site.key -out site.pem -CA system/ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        "openssl rehash system",
    ):
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    workspace.torch("2.7.0", "12.6")
    server = serve(workspace.index.folder, certificate=(folder / "site.pem", folder / "site.key"))
    configure(PIP_INDEX_URL=server.url, PIP_RETRIES="0")
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    code, text = workspace.refusal(TORCH)
    assert (code, "certificate is not trusted" in text) == ("source-unreachable", True)

    # The distribution's bundle serves our reader. uv's own way to it cannot be moved, so OpenSSL's folder is.
    monkeypatch.setattr(network, "_LINUX_BUNDLES", [folder / "system/ca.pem"])
    seen, run = [], uv.run

    def run_uv(command, environ, **options):
        seen.append(environ.get("UV_SYSTEM_CERTS"))
        return run(command, environ={**environ, "SSL_CERT_DIR": str(folder / "system")}, **options)

    monkeypatch.setattr(uv, "run", run_uv)
    assert (plan(workspace, TORCH)[0]["torch"], set(seen)) == ("2.7.0", {"true"})
