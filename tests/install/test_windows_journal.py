import pytest

from support.harness import contents
from support.wine import Wine

CHANGE = """
import os, sys
from pathlib import Path
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.install.undo import guard

guard.PATIENCE_SECONDS = 0
prefix = Path(sys.argv[1])
with guard.guarded(prefix) as journal:
    try:
        guard.recover(prefix)
    except Refusal as refusal:
        print(refusal.findings[0].code.value, flush=True)
    with open(prefix / "conda-meta/history", "a") as history:
        history.write("more")
    journal.clear()
    (prefix / "new.dll").touch()
    journal.heartbeat.touch()  # anything newer would be kept as the user's work
    os._exit(0)
"""
RECOVER = "import sys, pathlib, conda_gpuenv.install.undo.guard as g; g.recover(pathlib.Path(sys.argv[1]))"


@pytest.mark.wine
def test_the_lock_holds_and_the_next_command_undoes_a_killed_one(sandbox):
    prefix = sandbox.write("my env/conda-meta/history", "made").parents[1]
    sandbox.write(f"my env/Lib/{'deep/' * 60}old.dll", "old")
    before, wine = contents(prefix), Wine(sandbox.folder / "wine")
    try:
        assert wine.run(wine.python, "-c", CHANGE, prefix).split() == ["prefix-busy"]
        assert (prefix / "new.dll").exists()
        wine.run(wine.python, "-c", RECOVER, prefix)
    finally:
        wine.stop()
    assert contents(prefix) == before
