import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from conda_gpuenv.processes import TimedOut, git, run

TREE = "echo started; sleep 600 & echo $! > grandchild.tmp; mv grandchild.tmp grandchild; wait"


def has_ended(listing):
    state = Path(f"/proc/{listing.read_text().strip()}/stat")
    for _ in range(200):
        if not state.exists() or ") Z" in state.read_text():
            return True
        time.sleep(0.05)
    return False


def test_input_output_and_status():
    done = run(["sh", "-c", r"cat; printf '\377' >&2; exit 3"], seconds=60, stdin="é")
    assert (done.returncode, done.stdout, done.stderr) == (3, "é", "\ufffd")


def test_the_time_limit_stops_the_programs_children_too(tmp_path):
    with pytest.raises(TimedOut) as caught:
        run(["sh", "-c", TREE], seconds=2, cwd=tmp_path)
    assert caught.value.output == "started\n"
    assert has_ended(tmp_path / "grandchild")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_us_and_the_program(tmp_path, number):
    code = f"from conda_gpuenv.processes import run; run(['sh', '-c', {TREE!r}], seconds=600)"
    parent = subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, stderr=subprocess.DEVNULL)
    while not (tmp_path / "grandchild").exists():
        time.sleep(0.05)
    time.sleep(0.2)
    os.kill(parent.pid, number)
    assert parent.wait(60) == -number
    assert has_ended(tmp_path / "grandchild")


def test_git_adds_to_the_callers_settings_and_ignores_a_hooks_repository(tmp_path, monkeypatch):
    given = {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "a.b",
        "GIT_CONFIG_VALUE_0": "theirs",
        "GIT_DIR": "x",
    }
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    git("init", seconds=60, cwd=tmp_path)
    assert os.listdir(tmp_path) == [".git"]
    said = git("config", "--get-regexp", r"^a\.", seconds=60, cwd=tmp_path, settings={"a.c": "ours"})
    assert said.stdout.split() == ["a.b", "theirs", "a.c", "ours"]
