"""People go on working in an environment. We remove or undo only what we put there."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from conda_gpuenv.install.undo.journal import Journal
from support.harness import contents
from support.packages import SITE_PACKAGES
from support.sandbox import codes
from support.workspace import names, said

STALL = '[ -z "$REACHED" ] || { touch "$REACHED"; sleep 300; }'


def spec(workspace, conda=(), pip=()):
    return workspace.spec(f"dependencies = {{ conda = {[*conda]}, pip = {[*pip]} }}")


def run(workspace, command, *flags, **packages):
    return workspace.run(
        command, "-f", spec(workspace, **packages), "-p", workspace.prefix, "--cpu", "-y", *flags
    )


def ok(*arguments, **packages):
    answer = run(*arguments, **packages)
    assert answer["success"], said(answer)
    return answer


def pip_install(workspace, wheel):
    pip = [sys.executable, "-m", "pip", "--python", workspace.prefix / "bin/python"]
    workspace.sandbox.run(*pip, "install", "-q", "--no-deps", wheel, check=True)


def data(workspace, name, version="1", script=None, **options):
    files = {f"share/{name}": version} | ({f"bin/.{name}-post-link.sh": script} if script else {})
    workspace.channel.add(name, version, files, **options)


def linked(workspace):
    return {path.name: path.read_text() for path in workspace.prefix.glob("share/*")}


def cut_power(workspace, *arguments):
    """Run conda as far as a link script that stalls, then end it and its watchdog at once."""
    reached = workspace.sandbox.folder / "reached"
    command, variables = (
        [sys.executable, "-m", "conda", *arguments],
        workspace.sandbox.env | {"REACHED": str(reached)},
    )
    with subprocess.Popen(command, env=variables) as process:
        while not reached.exists():
            assert process.poll() is None
            time.sleep(0.05)
        family = [process.pid]
        for pid in family:
            with suppress(OSError):
                os.kill(pid, signal.SIGSTOP)
                for children in Path(f"/proc/{pid}/task").glob("*/children"):
                    family += map(int, children.read_text().split())
        for pid in family:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def test_work_after_a_power_cut_stays_and_a_dry_run_recovers_nothing(workspace):
    data(workspace, "core")
    workspace.wheel("tool", "1")
    ok(workspace, "create", conda=["core"], pip=["tool"])
    data(workspace, "core", "2", STALL)
    workspace.wheel("tool", "2")
    prefix = workspace.prefix
    cut_power(
        workspace, "gpuenv", "update", "-y", "-p", prefix, "-f", spec(workspace, ["core 2"], ["tool==2"])
    )
    pip_install(workspace, workspace.wheel("hobby", "1"))
    (prefix / "notes.txt").write_text("a day's work")
    (prefix / "share/core").unlink()
    (prefix / "share/core").write_text("edited")

    before = contents(prefix)
    for command in (["update"], ["create", "--force"]):
        assert "prefix-busy" in codes(ok(workspace, *command, "--dry-run"), "warning")
    assert contents(prefix) == before

    answer = ok(workspace, "update", conda=["core 1"], pip=["tool==1"])
    assert answer["changes"] == []
    assert workspace.output("import hobby, tool; print(tool.VERSION)") == "1"
    assert (prefix / "notes.txt").read_text() == "a day's work"
    assert linked(workspace) == {"core": "1"}
    [kept] = prefix.glob(".gpuenv-kept/*")
    assert (kept / "share/core").read_text() == "edited"
    assert str(kept) in said(answer)


def test_what_conda_wrote_after_the_last_heartbeat_is_undone(workspace):
    data(workspace, "core")
    ok(workspace, "create", conda=["core"])
    before = contents(workspace.prefix)
    link = {"noarch": {"type": "python", "entry_points": ["pure = pure:main"]}, "package_metadata_version": 1}
    files = {"site-packages/pure/__init__.py": "", "info/link.json": json.dumps(link)}
    files["share/backup.c~"] = "an editor's backup, packaged by mistake"
    workspace.channel.add("pure", "1", files, depends=["python"], subdir="noarch", noarch="python")
    data(workspace, "core", "2", STALL)
    prefix = workspace.prefix
    cut_power(workspace, "gpuenv", "update", "-y", "-p", prefix, "-f", spec(workspace, ["core 2", "pure"]))
    assert (prefix / "share/core.c~").exists()
    assert (prefix / "bin/pure").exists()
    os.utime(prefix / ".gpuenv-journal/heartbeat", (1, 1))  # the cut came before the first beat

    kept = Journal(prefix).undo_later()
    assert (kept / "bin/pure").exists()  # too new to tell from an edit
    shutil.rmtree(kept.parent)
    shutil.rmtree(prefix / ".gpuenv-journal")
    assert contents(prefix) == before


def test_a_killed_conda_env_create_is_finished_by_the_same_command(workspace):
    data(workspace, "slow", script=STALL)
    workspace.wheel("tool", "1")
    workspace.sandbox.env |= {"CONDA_OVERRIDE_CUDA": "12.2", "CONDA_OVERRIDE_CUDA_ARCH": "8.6"}
    workspace.prefix = workspace.sandbox.folder / "env"  # conda takes no space here
    command = ["env", "create", "-p", workspace.prefix, "-f", spec(workspace, ["slow"], ["tool"])]
    cut_power(workspace, *command)
    (workspace.prefix / "notes.txt").write_text("mine")
    workspace.sandbox.conda(*command, check=True)
    assert workspace.output("import tool; print(tool.VERSION)") == "1"
    assert [path.read_text() for path in workspace.prefix.rglob("notes.txt")] == ["mine"]
    assert not (workspace.prefix / ".gpuenv-journal").exists()


def test_undo_reaches_folders_named_pkgs_and_behind_links(workspace):
    for version, script in (("1", "true"), ("2", "exit 1")):
        files = {f"{folder}/{version}/file": version for folder in ("pkgs", "envs", "share")}
        workspace.channel.add("kit", version, files | {"bin/.kit-post-link.sh": script})
    ok(workspace, "create", conda=["kit 1"])
    elsewhere = workspace.sandbox.folder / "elsewhere"
    shutil.move(workspace.prefix / "share", elsewhere)
    os.symlink(elsewhere, workspace.prefix / "share")
    (elsewhere / "mine").touch()
    before = contents(workspace.prefix), contents(elsewhere)
    assert said(run(workspace, "update", conda=["kit 2"])).count("Nothing was changed") == 1
    assert (contents(workspace.prefix), contents(elsewhere)) == before


def test_what_undo_cannot_take_back_is_named(workspace):
    data(workspace, "rude", script='echo more >> "$PREFIX/settings"; exit 1')
    ok(workspace, "create")
    (workspace.prefix / "settings").write_text("mine")
    text = said(run(workspace, "update", conda=["rude"]))
    assert "written into settings" in text
    assert "Nothing was changed" not in text


def test_a_wheel_that_shares_files_with_ours_stays_whole(workspace):
    for version in "12":
        workspace.index.add("ours", version, {"cv2/__init__.py": f"FROM = 'ours {version}'"})
    ok(workspace, "create", pip=["ours==1"])
    pip_install(workspace, workspace.index.add("twin", "1", {"cv2/__init__.py": "FROM = 'twin'"}))
    assert "twin 1 (pip) was added outside" in said(run(workspace, "update", pip=["ours==2"]))
    ok(workspace, "update")
    assert workspace.output("import cv2; print(cv2.FROM)") == "twin"
    assert not list(workspace.prefix.glob(f"{SITE_PACKAGES}/ours-*"))


def test_what_the_users_wheel_needs_stays_and_suits_it(workspace):
    for version in ("1.0", "2.0"):
        workspace.python_package("table", version)
    workspace.wheel("tool", "1", "inner")
    workspace.wheel("inner", "1")
    ok(workspace, "create", conda=["table 1.0"], pip=["tool"])
    pip_install(workspace, workspace.wheel("fan", "1", "table<2", "tool"))
    assert "needs table<2" in said(run(workspace, "update", conda=["table 2.0"]))
    assert "stays because fan 1 (pip) needs it" in said(ok(workspace, "update"))
    assert workspace.output("import table, tool, inner; print(inner.VERSION)") == "1"


def test_the_users_pins_bind_survive_and_are_named(workspace):
    for version in "123":
        data(workspace, "core", version)
    workspace.wheel("tool", "1")
    ok(workspace, "create", conda=["core 1"])
    pinned = workspace.prefix / "conda-meta/pinned"
    pinned.write_bytes(mine := b"\xef\xbb\xbf# mine\r\ncore <3\r\n")
    ok(workspace, "update", "--upgrade", conda=["core"], pip=["tool"])
    assert linked(workspace) == {"core": "2"}
    assert pinned.read_bytes().startswith(mine)
    assert 'you have pinned "core <3"' in said(run(workspace, "update", conda=["core 3"]))


def test_pinned_packages_bind_create_update_and_locks(workspace):
    for version in "1234":
        data(workspace, "core", version)
    data(workspace, "unasked")
    condarc = workspace.sandbox.home / ".condarc"
    condarc.write_text(condarc.read_text() + "pinned_packages: [core <4, unasked=1]\n")
    assert names(workspace.plan('dependencies.conda = ["core"]', ["--cpu"]))["core"] == "3"
    ok(workspace, "create", conda=["core"])
    assert linked(workspace) == {"core": "3"}
    refused = said(run(workspace, "update", conda=["core 4"]))
    assert 'you have pinned "core <4"' in refused
    assert f"pinned_packages of {condarc}" in refused

    (workspace.prefix / ".condarc").write_text("pinned_packages: [core <3]")  # as `conda config --env` writes
    ok(workspace, "update", "--upgrade", conda=["core"])
    assert linked(workspace) == {"core": "2"}

    lock = workspace.sandbox.folder / "spec.lock"
    workspace.ok("lock", "-f", spec(workspace, ["core"]), "--cpu")
    assert "needs core 3" in said(workspace.run("update", "--lock", lock, "-p", workspace.prefix, "-y"))
    condarc.write_text(condarc.read_text().replace("<4", "<2"))
    assert "needs core 3" in said(workspace.run("create", "--lock", lock, "-p", "other", "-y"))
    assert "against your pins" in said(workspace.run("lock", "-f", "spec.toml", "--check"))
    assert names(workspace.ok("lock", "-f", "spec.toml")["plans"][0])["core"] == "1"


@pytest.mark.parametrize("pins", ["['core >>1']", "{core: 1}", "core", "[core"])
def test_a_bad_pinned_packages_is_named(workspace, pins):
    ok(workspace, "create")
    (workspace.prefix / ".condarc").write_text(f"pinned_packages: {pins}")
    answer = run(workspace, "update")
    assert codes(answer) == ["invalid-file"]
    assert str(workspace.prefix / ".condarc") in said(answer)


def test_the_users_noarch_packages_follow_a_new_python(workspace):
    noarch = {"subdir": "noarch", "noarch": "python"}
    for name, needs in (("mine", "inner"), ("inner", "python")):
        files = {
            f"site-packages/{name}.py": "",
            "info/link.json": '{"package_metadata_version": 1, "noarch": {"type": "python"}}',
        }
        workspace.channel.add(name, "1", files, depends=[needs], **noarch)
    ok(workspace, "create")
    workspace.sandbox.conda("install", "-y", "-p", workspace.prefix, "mine", check=True)
    for cached in workspace.sandbox.folder.glob("pkgs/mine-1-0*"):  # as after `conda clean --all`
        shutil.rmtree(cached) if cached.is_dir() else cached.unlink()
    workspace.channel.add("python", "3.99.0", {"bin/python": "#!/bin/sh"})
    file = workspace.spec('python = "3.99"')
    workspace.ok("update", "-f", file, "-p", workspace.prefix, "--cpu", "-y", "--no-check")
    for name in ("mine", "inner"):
        found = list(workspace.prefix.rglob(f"{name}.py"))
        assert found == [workspace.prefix / f"lib/python3.99/site-packages/{name}.py"]
    assert workspace.ok("update", "-f", file, "-p", workspace.prefix, "--cpu", "-y")["changes"] == []


@pytest.mark.parametrize("command", [["env", "update"], ["install", "-y"]])
def test_conda_removes_nothing_without_prune(workspace, command):
    for name in ("old", "new"):
        data(workspace, name)
        workspace.wheel(f"{name}wheel", "1")
    ok(workspace, "create", conda=["old"], pip=["oldwheel"])
    file = ["-p", workspace.prefix, "--file", spec(workspace, ["new"], ["newwheel"])]
    workspace.sandbox.conda(*command, *file, check=True)
    assert set(linked(workspace)) == {"old", "new"}
    workspace.output("import oldwheel, newwheel")
    workspace.sandbox.conda("env", "update", "--prune", *file, check=True)
    assert set(linked(workspace)) == {"new"}
    assert not (workspace.prefix / SITE_PACKAGES / "oldwheel").exists()


def test_a_clone_is_updated_like_its_original(workspace):
    data(workspace, "mine")
    data(workspace, "paste", depends=["core 1"])
    for version, needs in (("1", "paste"), ("2", "core 2")):
        data(workspace, "core", version)
        data(workspace, "app", version, depends=[needs])
    ok(workspace, "create", conda=["app 1"])
    first, workspace.prefix = workspace.prefix, workspace.sandbox.folder / "clone"
    workspace.sandbox.conda("install", "-y", "-p", first, "mine", check=True)
    workspace.sandbox.conda("create", "-y", "--clone", first, "-p", workspace.prefix, check=True)
    ok(workspace, "update", conda=["app 2"])
    assert linked(workspace) == {"app": "2", "core": "2", "mine": "1"}
