import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from conda_gpuenv.credentials import conceal
from conda_gpuenv.install.fetch.files import download_to
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.install.wheel_cache import wheel_folder
from conda_gpuenv.models.findings import Code
from conda_gpuenv.storage import file_sha256
from support.harness import as_locked, contents, refusal, served

NOISE = random.Random(0).randbytes(1_200_000)
FILES = pytest.mark.parametrize("file", ["data-1-0.tar.bz2", "tool-1-py3-none-any.whl"])


@pytest.fixture
def plan(harness, server):
    return served(harness.plan(harness.conda("data"), harness.wheel("tool")), harness.folder, server)


def is_working(harness):
    data = (harness.prefix / "share/data.txt").read_text()
    return (data, harness.output("import tool; print(tool.VERSION)")) == ("data 1", "1")


@FILES
@pytest.mark.parametrize("fault", [429, 500, 502, 503, "cut", "stall", "corrupt"])
def test_a_passing_fault_is_overcome(harness, server, plan, configure, file, fault):
    configure(CONDA_REMOTE_READ_TIMEOUT_SECS="1")
    server.faults[file] = [fault]
    fetched = harness.fetch(plan, harness.network(timeout=1))
    assert (fetched.conda["data"] / "share/data.txt").read_text() == "data 1"
    assert (
        fetched.pip["tool"].read_bytes()
        == (harness.folder / "index/tool" / plan.pip[0].filename).read_bytes()
    )


@FILES
@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        *((status, Code.SOURCE_UNREACHABLE, f"HTTP {status}") for status in (401, 404, 429, 503)),
        ("cut", Code.SOURCE_UNREACHABLE, "cut off"),
        ("stall", Code.SOURCE_UNREACHABLE, "stalled"),
        ("corrupt", Code.HASH_MISMATCH, "has the sha256"),
    ],
)
def test_a_lasting_fault_is_named_and_the_next_run_succeeds(
    harness, server, plan, configure, file, fault, code, words
):
    patience = 0.3 if fault == "stall" else 30
    harness.fetch(plan, only={"python", "data", "tool"} - {file[:4]})
    configure(CONDA_REMOTE_READ_TIMEOUT_SECS=str(patience))
    server.ranges, server.faults[file] = False, [fault] * 50
    finding = refusal(harness.fetch, plan, harness.network(timeout=patience))
    assert (finding.code, file in finding.message, words in finding.message) == (code, True, True)
    server.faults.clear()
    configure(CONDA_REMOTE_READ_TIMEOUT_SECS="30")
    assert set(harness.fetch(plan).pip) == {"tool"}


def test_a_cut_transfer_goes_on_where_it_stopped(harness, server):
    plan = served(harness.plan(harness.wheel("big", files={"big.bin": NOISE})), harness.folder, server)
    server.faults["big-1"] = ["cut", 404]
    refusal(harness.fetch, plan, only=["big"])
    assert harness.fetch(plan, only=["big"]).pip["big"].stat().st_size == plan.pip[0].size
    assert server.bytes_sent < 1.25 * len(NOISE)


@pytest.mark.parametrize("left", [b"wrong", NOISE, b"<html>"], ids=["short", "too long", "a login page"])
def test_a_damaged_part_is_thrown_away(harness, plan, left):
    harness.sandbox.write("pkgs/urls.txt", "")
    (harness.folder / "pkgs/data-1-0.tar.bz2.partial").write_bytes(left)
    assert (harness.fetch(plan).conda["data"] / "share/data.txt").read_text() == "data 1"


def test_a_warm_cache_asks_no_server_and_serves_a_lock_offline(harness, server, plan):
    harness.fetch(plan)
    server.requests.clear()
    harness.fetch(plan)
    harness.create(as_locked(plan), harness.network(offline=True))
    assert is_working(harness)
    assert not server.requests


def test_offline_with_a_cold_cache_says_so(harness, server, plan):
    for name in ("data", "tool"):
        finding = refusal(harness.fetch, as_locked(plan), harness.network(offline=True), only=[name])
        assert "not cached" in finding.message
    assert not server.requests


def test_conda_and_we_share_one_package_cache(harness, server, plan):
    harness.sandbox.conda("create", "-y", "-n", "first", "data", check=True)
    harness.fetch(plan)
    harness.sandbox.conda("create", "-y", "-n", "second", "python", check=True)
    archives = [path for path in server.requests if path.endswith(".tar.bz2")]
    assert len(archives) == len(set(archives)) == 3  # conda adds pip


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[::-1]], ids=["emptied", "scrambled"])
@pytest.mark.parametrize("cache", ["conda", "ours", "uv"])
def test_a_corrupt_cache_is_mended(harness, plan, cache, damage):
    harness.create(plan)
    shutil.rmtree(harness.prefix)
    folders = {"conda": harness.folder / "pkgs", "ours": wheel_folder().parent}
    for path in folders.get(cache, harness.sandbox.home / ".cache/uv").rglob("*"):
        if path.is_file() and not path.is_symlink():
            path.write_bytes(damage(path.read_bytes()))
    harness.create(plan)
    assert is_working(harness)


def test_an_edit_in_one_environment_does_not_reach_the_next(harness, plan):
    harness.create(plan)
    (harness.prefix / "share/data.txt").write_text("edit 1")
    (harness.site / "tool/__init__.py").write_text("VERSION = 'edited'")
    harness.prefix = harness.folder / "next"
    harness.create(plan)
    assert is_working(harness)


def test_hashes_that_the_source_lacks_are_filled_in(harness, server, plan):
    bare = replace(
        plan,
        conda=tuple(replace(package, sha256="") for package in plan.conda),
        pip=tuple(replace(package, sha256="") for package in plan.pip),
    )
    assert harness.fetch(bare).plan == plan
    assert harness.fetch(bare, harness.network(offline=True)).plan == plan
    wrong = replace(bare, conda=(replace(bare.conda[1], md5="0" * 32),))
    assert refusal(harness.fetch, wrong).code is Code.HASH_MISMATCH


@pytest.mark.parametrize("setting", ["channel_alias", "channels"])
def test_a_lock_installs_through_the_users_mirror_with_its_password(harness, serve, configure, setting):
    plan = as_locked(harness.plan(harness.conda("data"), harness.wheel("tool")))
    plan = replace(plan, conda=tuple(replace(package, channel="channel") for package in plan.conda))
    mirror = serve(harness.folder, credentials="me:s3cret").url.replace("//", "//me:s3cret@")
    value = mirror if setting == "channel_alias" else f"['{mirror}/channel'] #!final"
    harness.sandbox.write("home/.condarc", f"{setting}: {value}\n")
    configure(PIP_INDEX_URL=f"{mirror}/index")
    harness.create(plan)
    assert is_working(harness)
    for folder in (harness.prefix, harness.folder / "pkgs", wheel_folder().parent):
        assert "s3cret" not in str(contents(folder))


def test_a_token_in_a_specs_channel_is_used_and_never_written(harness, server, plan):
    (harness.folder / "t/top-s3cret").mkdir(parents=True)
    shutil.move(harness.folder / "channel", harness.folder / "t/top-s3cret")
    conceal(f"{server.url}/t/top-s3cret/channel")
    harness.create(plan)
    assert "s3cret" not in str([contents(harness.prefix), contents(harness.folder / "pkgs")])


def test_a_download_folder_serves_a_machine_with_no_network_or_cache(harness, server, plan):
    folder = harness.folder / "usb stick"
    harness.fetch(plan, only=["tool"])
    for _ in range(2):
        assert download_to(as_locked(plan), harness.network(), Progress(), folder) == []
    assert len([path for path in server.requests if path.endswith((".whl", ".bz2"))]) == 3
    shutil.rmtree(wheel_folder().parent)
    offline = harness.network(offline=True)

    (archive := folder / "conda/linux-64/data-1-0.tar.bz2").rename(folder / "aside")
    archive.write_bytes(b"cut short")
    assert refusal(harness.fetch, plan, offline, folder=folder, only=["data"]).code is Code.HASH_MISMATCH
    archive.unlink()
    assert str(folder) in refusal(harness.fetch, plan, offline, folder=folder, only=["data"]).message
    (folder / "aside").rename(folder / archive.name)

    harness.fetch(as_locked(plan), offline, folder=folder)
    harness.create(as_locked(plan), offline)
    assert is_working(harness)


def test_two_commands_fetch_each_file_once(harness, server, plan):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(harness.fetch, [plan, plan])
    assert first == second
    assert len(server.requests) == 3
    assert not [name for name in os.listdir(harness.folder / "pkgs") if name.startswith(".")]


def test_a_file_name_cannot_leave_the_cache(harness, plan):
    plan = replace(plan, pip=(replace(plan.pip[0], filename="../../tool.whl"),))
    assert refusal(harness.fetch, plan).code is Code.INVALID_FILE


def test_a_large_archive_is_unpacked_and_a_damaged_one_named(harness):
    package = harness.conda("large", files={"share/noise": NOISE})
    archive = harness.folder / "channel/linux-64" / package.filename
    assert (harness.fetch(harness.plan(package)).conda["large"] / "share/noise").read_bytes() == NOISE
    archive.write_bytes(archive.read_bytes()[:-300_000])
    damaged = replace(package, sha256=file_sha256(archive), size=archive.stat().st_size)
    finding = refusal(harness.fetch, harness.plan(damaged))
    assert "cannot be unpacked" in finding.message and "Traceback" not in finding.message
