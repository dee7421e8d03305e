"""The Python API, and the log that the command line shows."""

import dataclasses
import logging
import re
from logging.handlers import BufferingHandler
from pathlib import Path

import pytest

from conda_gpuenv import api
from conda_gpuenv.models.findings import Code
from support.workspace import AMPERE

CARD = api.TargetSpec(("RTX 3060",), "580")


@pytest.fixture
def spec(workspace):
    workspace.cuda_11().paddle()
    return workspace.spec('frameworks.paddle = "*"')


def test_the_examples_run_and_the_api_prints_and_logs_nothing(spec, capsys, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "conda_gpuenv")
    root = BufferingHandler(10_000)  # caplog also listens on loggers that do not propagate
    monkeypatch.setattr(logging.root, "handlers", [root])
    page = (Path(__file__).parents[2] / "docs/api.md").read_text()
    exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)), {})
    assert capsys.readouterr() == ("2.6.2 11.8\ncancelled\n", "")
    assert Path("env/bin/python").exists()
    assert not Path("other").exists()
    assert [record for record in root.buffer if record.name.startswith("conda_gpuenv")] == []


def test_a_dry_run_asks_nothing_and_gives_a_frozen_result(spec):
    request = api.Request(spec, machine=CARD, settings=api.Settings.load(dry_run=True))
    result = api.create(request, "env", confirm=pytest.fail)
    assert result.plan.cuda == "11.8"
    assert not result.prefix.exists()
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.plan = None


@pytest.mark.parametrize("sources", [{}, {"file": "spec.toml", "lock": "spec.lock"}])
def test_a_request_names_one_source(sources):
    with pytest.raises(api.Refusal) as caught:
        api.plan(api.Request(**sources, settings=api.Settings()))
    assert caught.value.findings[0].code is Code.USAGE


@pytest.mark.parametrize("command", ["plan", "lock", "export", "create -d"])
def test_attempts_are_shown_and_verbose_adds_the_solver_runs(workspace, spec, command):
    def log(*flags):
        Path("spec.lock").unlink(missing_ok=True)
        status, printed = workspace.text(*command.split(), "-f", spec, *AMPERE, *flags)
        assert status == 0
        return printed.err

    plain = log()
    assert "  Trying " in plain
    assert "  uv, for Python" not in plain
    assert "  uv, for Python" in log("-v", "--json")
    assert log("--json") == ""


def test_a_repair_that_changes_nothing_examines_once(workspace, spec, monkeypatch):
    from conda_gpuenv.api.verbs import repair

    api.create(api.Request(spec, machine=CARD), "env")
    calls, examine = [], repair.examine
    monkeypatch.setattr(repair, "examine", lambda *given: calls.append(given) or examine(*given))
    assert api.repair("env", run=True).repairs == ()
    assert len(calls) == 1
