"""A project's word on which files its packages come as."""

import hashlib

import pytest

from support.packages import WheelIndex
from support.workspace import AMPERE, said


@pytest.mark.parametrize("elsewhere", ["1.0", "9.0"])
def test_a_package_with_an_index_of_its_own_comes_from_no_other(workspace, elsewhere):
    team = WheelIndex(workspace.sandbox.folder / "team")
    wheel = team.add("ops", "1.0", {"ops.py": ""})
    workspace.wheel("ops", elsewhere)
    text = f"""project = {{ name = "lab", dependencies = ["ops"] }}
tool.uv.sources.ops.index = "team"
tool.uv.index = [{{ name = "team", url = "{team.folder.as_uri()}", explicit = true }}]
"""
    workspace.ok("lock", "-f", workspace.spec(text, "pyproject.toml"), *AMPERE)
    lock = (workspace.sandbox.folder / "pyproject.lock").read_text()
    assert hashlib.sha256(wheel.read_bytes()).hexdigest() in lock


def test_no_binary_takes_no_wheel(workspace):
    workspace.wheel("six", "1.0")
    answer = workspace.run("plan", "-f", workspace.spec("six --no-binary Six", "requirements.txt"), *AMPERE)
    assert not answer["success"]
    assert "six" in said(answer)
    workspace.ok("plan", "-f", workspace.spec("--only-binary :all:\nsix", "requirements.txt"), *AMPERE)
