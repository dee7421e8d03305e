import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from itertools import product

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from conda_gpuenv.install.undo import guard, journal
from conda_gpuenv.models.findings import Code
from support.fakes import FakeEnvironment, cudnn, toolkit
from support.harness import contents, refusal, served

# Runs create or update, and stops itself with a signal at the start of a step or in the final check.
DRIVER = """
import os, pickle, signal, sys, time
from pathlib import Path
from conda.base.context import context
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.install import apply
from conda_gpuenv.install import changes
from conda_gpuenv.install.fetch import files as fetch
from conda_gpuenv.install import progress
from conda_gpuenv.install.undo import signals
from conda_gpuenv.indexes import network
from conda_gpuenv.indexes import settings

def reach(stage):
    if stage.startswith(where):
        os.kill(os.getpid(), number)
        time.sleep(60)
    return []

class Stopping(progress.Progress):
    def step(self, description, total_bytes=0):
        reach(description)
        return super().step(description)

context.__init__()
command, plan, prefix, where, number, options = pickle.loads(Path(sys.argv[1]).read_bytes())
net = network.Network(settings.read_pip_settings())
try:
    with signals.interruptible():
        fetched = fetch.fetch(plan, net, Stopping())
        check = lambda _: reach("Checking")
        if command == "update":
            options["todo"] = changes.changes(plan, prefix)
        getattr(apply, command)(fetched, prefix, net, Stopping(), check=check, **options)
except KeyboardInterrupt:
    sys.exit("interrupted")
except Refusal as refusal:
    sys.exit(f"{refusal.findings[0].code.value}: {refusal}")
"""


def driver(harness, command, plan, where="nowhere", number=signal.SIGKILL, **options):
    job = harness.folder / "job.pickle"
    job.write_bytes(pickle.dumps((command, plan, harness.prefix, where, number, options)))
    return [sys.executable, "-c", DRIVER, job]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def settled(prefix):
    wait_until(lambda: not (prefix / journal.JOURNAL).exists())
    time.sleep(0.1)  # an empty prefix goes just after its journal
    return contents(prefix)


@pytest.mark.parametrize(
    ("command", "number"),
    [*product(["create", "update"], [signal.SIGINT, signal.SIGKILL]), ("replace", signal.SIGKILL)],
)
def test_stopping_at_any_stage_leaves_the_old_state_and_the_next_run_finishes(harness, command, number):
    if command != "create":
        harness.create(harness.plan(harness.conda("data"), harness.wheel("tool")))
    before = contents(harness.prefix)
    # The script stops the command in the middle of conda's transaction.
    script = '[ -z "$STOP_WITH" ] || kill "-$STOP_WITH" "$PPID"'
    plan = harness.plan(
        harness.conda("data", "2", {"bin/.data-post-link.sh": script}), harness.wheel("tool", "2")
    )
    call, options = ("create", {"force": True}) if command == "replace" else (command, {})
    stages = ["Fetching", "Linking", "post-link", "Installing", "Checking"]
    for stage in stages + ["Removing"] * (command == "update"):
        variables = {"STOP_WITH": str(int(number))} if stage == "post-link" else {}
        done = harness.sandbox.run(*driver(harness, call, plan, stage, number, **options), env=variables)
        expected = (-number, "") if number == signal.SIGKILL else (1, "interrupted\n")
        assert (done.returncode, done.stderr) == expected, stage
        assert settled(harness.prefix) == before, stage
    getattr(harness, call)(plan, **options)
    assert harness.output("import tool; print(tool.VERSION)") == "2"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_repair_that_is_stopped_is_undone_and_the_next_run_finishes(harness, number):
    harness.prefix = harness.folder / "fake_env"
    script = {"bin/.cudnn-post-link.sh": '[ -z "$STOP_WITH" ] || { kill "-$STOP_WITH" 0; sleep 9; }'}
    harness.conda("cudnn", "8.9.7", cudnn("lib", "8.9.7", unversioned=True) | script)
    harness.create(harness.plan(harness.conda("cudatoolkit", "11.8.0", toolkit())))
    fake_env = FakeEnvironment(harness.prefix).with_paddle()
    before, fix = contents(harness.prefix), ["doctor", "--fix", "--yes", "-p", harness.prefix]
    done = subprocess.run(
        [sys.executable, "-m", "conda", "gpuenv", *fix],
        env=harness.sandbox.env | {"STOP_WITH": str(int(number))},
        start_new_session=True,  # as a terminal does, the script signals the whole group
        capture_output=True,
    )
    assert done.returncode == -number or b"[cancelled]" in done.stderr, done.stderr
    assert settled(harness.prefix) == before
    assert harness.sandbox.gpuenv(*fix)["success"]
    assert fake_env.cudnn_version() == "8907"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stalled_download_does_not_hold_up_an_interrupt(harness, serve, number):
    server = serve(harness.folder)
    server.faults["tool-1"] = ["stall"]
    plan = served(harness.plan(harness.wheel("tool")), harness.folder, server)
    variables = harness.sandbox.env | {"PIP_TIMEOUT": "60"}
    with subprocess.Popen(driver(harness, "create", plan), env=variables, stderr=subprocess.PIPE) as process:
        wait_until(lambda: not server.faults["tool-1"])
        process.send_signal(number)
        assert process.communicate(timeout=30)[1] == b"interrupted\n"
    harness.create(plan)
    assert harness.output("import tool; print(tool.VERSION)") == "1"


@pytest.mark.parametrize("command", ["create", "update"])
def test_after_a_power_cut_the_next_run_finishes(harness, command):
    """A copy made in the middle is what a disk holds when nothing at all could clean up."""
    if command == "update":
        harness.create(harness.plan(harness.wheel("tool"), harness.wheel("leaves")))
    plan, copy = harness.plan(harness.wheel("tool", "2")), harness.folder / "copy"

    def copy_half_done(prefix):
        shutil.copytree(prefix, copy, symlinks=True, ignore=shutil.ignore_patterns("tool"))
        return []

    getattr(harness, command)(plan, check=copy_half_done)
    shutil.rmtree(harness.prefix)
    copy.rename(harness.prefix)
    guard.recover(harness.prefix, creating=command == "create")
    getattr(harness, command)(plan)
    assert harness.output("import tool; print(tool.VERSION)") == "2"
    assert not (harness.prefix / journal.JOURNAL).exists()


def test_a_second_command_on_one_prefix_is_refused_and_harms_nothing(harness, monkeypatch):
    monkeypatch.setattr(guard, "PATIENCE_SECONDS", 0.1)
    plan, seen = harness.plan(harness.wheel("tool")), []

    def intrude(prefix):
        seen.extend([refusal(harness.create, plan, force=True).code, refusal(harness.update, plan).code])
        return []

    harness.create(plan, check=intrude)
    assert seen == [Code.PREFIX_BUSY] * 2
    assert harness.output("import tool; print(tool.VERSION)") == "1"


def test_of_two_creates_at_once_one_wins(harness):
    command = driver(harness, "create", harness.plan(harness.wheel("tool")))
    racers = [subprocess.Popen(command, env=harness.sandbox.env, stderr=subprocess.PIPE) for _ in range(2)]
    winner, loser = sorted(racer.communicate()[1].decode() for racer in racers)
    assert winner == ""
    assert loser.startswith(("prefix-exists", "prefix-busy"))
    assert harness.output("import tool; print(tool.VERSION)") == "1"


def on_own_disk(harness, mount_options, folder, command):
    """Run with a small disk mounted at `folder`; gives its errors, and what the disk then holds."""
    if not shutil.which("unshare") or harness.sandbox.run("unshare", "-rm", "true").returncode:
        pytest.skip("needs user namespaces")
    folder.mkdir(exist_ok=True)
    script = 'mount -t tmpfs -o "$1" none "$0" && shift && { "$@"; find "$0" -mindepth 1 -type f -size +0; }'
    done = harness.sandbox.run(
        "unshare", "-rm", "sh", "-c", script, folder, mount_options, *command, check=True
    )
    return done.stderr, done.stdout


def test_too_little_room_is_found_before_anything_is_fetched_or_linked(harness):
    plan = harness.plan(harness.conda("data", files={"big": bytes(3_000_000)}))
    huge = replace(plan, conda=(replace(plan.conda[1], size=10**15),))
    assert refusal(harness.fetch, huge).code is Code.DISK_FULL
    harness.prefix = harness.folder / "disk/env"
    errors, left = on_own_disk(harness, "size=2m", harness.prefix.parent, driver(harness, "create", plan))
    assert "has 2 MB free, and at least 3 MB are needed" in errors
    assert not left


@pytest.mark.parametrize("where", ["conda's cache", "prefix"])
def test_a_disk_that_runs_full_is_named(harness, where):
    harness.prefix = harness.folder / "disk/env"
    folder, package = {
        "conda's cache": (harness.folder / "pkgs", harness.conda("data", files={"big": bytes(3_000_000)})),
        # Each small file takes a whole block, which no sum of sizes shows.
        "prefix": (harness.prefix.parent, harness.conda("many", files={f"f{n}": "x" for n in range(600)})),
    }[where]
    errors, left = on_own_disk(harness, "size=2m", folder, driver(harness, "create", harness.plan(package)))
    assert "disk-full: The disk ran full" in errors
    assert not harness.prefix.exists()
    assert str(harness.prefix) not in left


def test_a_read_only_place_is_refused(harness):
    harness.prefix = harness.folder / "disk/env"
    errors, _ = on_own_disk(harness, "ro", harness.prefix.parent, driver(harness, "create", harness.plan()))
    assert errors.startswith(f"invalid-prefix: {harness.prefix.parent} is read-only")


TREES = st.recursive(
    st.binary(max_size=2) | st.sampled_from(["a", "../b", "missing"]),
    lambda trees: st.dictionaries(st.sampled_from("abc"), trees),
    max_leaves=8,
)


def lay(path, tree):
    """Bytes are a file, text a link and a dict a folder. Replaces as installers do."""
    if path.is_symlink() or path.is_file():
        path.unlink()
    elif path.is_dir() and not isinstance(tree, dict):
        shutil.rmtree(path)
    if isinstance(tree, dict):
        path.mkdir(exist_ok=True)
        for name, child in tree.items():
            lay(path / name, child)
    elif isinstance(tree, bytes):
        path.write_bytes(tree)
    else:
        path.symlink_to(tree)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(old=TREES, new=TREES)
def test_any_change_is_undone(tmp_path_factory, old, new):
    prefix = tmp_path_factory.mktemp("prefix")
    lay(prefix / "lib", old)
    before = contents(prefix)
    with pytest.raises(ZeroDivisionError), guard.guarded(prefix):
        lay(prefix / "lib", new)
        raise ZeroDivisionError
    assert contents(prefix) == before
    assert os.listdir(prefix) == ["lib"]
