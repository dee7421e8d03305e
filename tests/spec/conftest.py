import json

import pytest

from conda_gpuenv.cli import main
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.project.loading import load_spec


@pytest.fixture
def write(tmp_path, monkeypatch):
    """write(name, content) makes a file in the test's folder, which is the current one."""
    monkeypatch.chdir(tmp_path)

    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def load(write):
    return lambda content, name="spec.toml", **options: load_spec(write(name, content), **options)


@pytest.fixture
def refusal(load):
    """The code, message and hint of each finding with which a file is refused, as one text."""

    def refused(*arguments, **options):
        with pytest.raises(Refusal) as caught:
            load(*arguments, **options)
        return "\n".join(" ".join(finding.to_json().values()) for finding in caught.value.findings)

    return refused


@pytest.fixture
def gpuenv(write, capsys):
    """Runs a command in this process, and gives its JSON answer."""

    def run(*arguments):
        status = main([*map(str, arguments), "--json"])
        answer = json.loads(capsys.readouterr().out)
        assert answer["success"] == (status == 0)
        return answer

    return run
