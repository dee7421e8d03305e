"""Passwords and tokens under [variables], and on the command line."""

import json
import sys
from pathlib import Path

import pytest

from conda_gpuenv.prefix.record import RECORD_PATH
from conda_gpuenv.prefix.wiring import wire
from conda_gpuenv.runtime.secrets import is_secret
from support.sandbox import codes
from support.workspace import said

SPEC = """[variables]
HF_TOKEN = "hush 'one'"
TRACKER = "https://me:hush-two@tracker.example.org"
TOKENIZERS_PARALLELISM = "false"
"""
SECRETS = """HF_TOKEN=x1 PGPASSWORD=123456 AWS_SECRET_ACCESS_KEY=/aB+c WANDB_API_KEY=abc DB_PASS=x
SERVICE_KEY=0123456789abcdef01234 HUB=hf_aB3aB3aB3aB3aB3aB3aB3a DB=postgres://me:pw@db/x DSN=host=a;Password=b
FEED=https://example.org/?token=abc"""
PUBLIC = """MAX_TOKENS=4096 EOS_TOKEN=</s> HF_HUB_DISABLE_IMPLICIT_TOKEN=1 SORT_KEY=name HF_TOKEN_PATH=/hf1
GOOGLE_APPLICATION_CREDENTIALS=/etc/a.json REMOTE=ssh://me@example.org/x HF_TOKEN=${HF_TOKEN}
BYPASS=all TOKENIZERS_PARALLELISM=false MAX_TOKEN=512
SSH_KEY_PATH=/x PRIVATE_KEY=~/.ssh/id_rsa USE_AUTH=basic"""


@pytest.mark.parametrize(("texts", "expected"), [(SECRETS, True), (PUBLIC, False)])
def test_what_counts_as_a_secret(texts, expected):
    assert [text for text in texts.split() if is_secret(*text.split("=", 1)) != expected] == []


def holding(folder, text="hush"):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return sorted(path.relative_to(folder).as_posix() for path in files if text.encode() in path.read_bytes())


def activated(workspace, name, **shell):
    script = 'export CONDA_PREFIX=$0; . "$0"/etc/conda/activate.d/*.sh; printenv $1'
    return workspace.sandbox.run("bash", "-c", script, workspace.prefix, name, env=shell).stdout.strip()


def test_the_environment_holds_none_and_the_install_says_so(workspace):
    answer = workspace.create(SPEC, ["--cpu"])
    assert codes(answer, "warning") == ["invalid-spec"] and "does not set HF_TOKEN, TRACKER" in said(answer)
    assert holding(workspace.prefix) == [] and "hush" not in json.dumps(answer)
    assert activated(workspace, "HF_TOKEN", HF_TOKEN="mine") == "mine"
    workspace.spec('variables.HF_TOKEN = "${HF_TOKEN}"')
    assert not codes(workspace.ok("update", "-p", workspace.prefix, "-y"), "warning")


def test_a_released_environment_keeps_its_secret_until_it_is_updated(workspace):
    workspace.create(SPEC, ["--cpu"])
    record = workspace.prefix / RECORD_PATH
    record.write_text(record.read_text().replace("${HF_TOKEN}", "hush"))
    wire(workspace.prefix)
    assert activated(workspace, "HF_TOKEN") == "hush"
    assert "hush" not in json.dumps(workspace.ok("init", "-p", workspace.prefix, "-d"))
    assert "does not set HF_TOKEN" in said(workspace.ok("update", "-p", workspace.prefix, "-y"))
    assert holding(workspace.prefix) == []


def test_a_lock_and_its_exports_hold_the_names_and_the_shell_gives_the_values(workspace):
    answers = [workspace.ok("lock", "-f", workspace.spec(SPEC), "--cpu")]
    for format in ("dockerfile", "apptainer", "environment-yml"):
        answers.append(workspace.ok("export", "--lock", "spec.lock", "--format", format))
    assert "hush" not in json.dumps(answers) + Path("spec.lock").read_text()
    assert all("passed at run time: HF_TOKEN, TRACKER" in said(answer) for answer in answers)
    assert workspace.from_lock()["success"]
    assert (activated(workspace, "HF_TOKEN"), activated(workspace, "HF_TOKEN", HF_TOKEN="mine")) == (
        "",
        "mine",
    )
    assert activated(workspace, "TOKENIZERS_PARALLELISM") == "false"


def test_a_released_lock_hands_its_secret_on_to_no_file(workspace):
    workspace.ok("lock", "-f", workspace.spec(SPEC), "--cpu")
    lock = Path("spec.lock")
    lock.write_text(lock.read_text().replace("${HF_TOKEN}", "hush"))
    assert "hush" not in workspace.ok("export", "--lock", lock, "--format", "dockerfile")["text"]
    assert "does not set HF_TOKEN" in said(workspace.from_lock())
    assert holding(workspace.prefix) == []


def test_init_writes_the_name_alone(workspace):
    workspace.spec("dependencies: [python]\nvariables: {HF_TOKEN: hush}", "environment.yml")
    answer = workspace.ok("init", "--from", "environment.yml", "-d")
    assert "hush" not in json.dumps(answer) and 'HF_TOKEN = "${HF_TOKEN}"' in answer["spec"]


def test_a_login_on_the_command_line_stays_out_of_the_history(workspace, serve, monkeypatch):
    server = serve(workspace.channel.folder, credentials="me:hush")
    arguments = [
        "create",
        "-f",
        str(workspace.spec("python = '3'")),
        "--cpu",
        "-y",
        "-p",
        str(workspace.prefix),
    ]
    arguments += ["-c", server.url.replace("://", "://me:hush@")]
    monkeypatch.setattr(sys, "argv", ["conda", "gpuenv", *arguments])
    workspace.ok(*arguments)
    assert f"-c {server.url}" in (workspace.prefix / "conda-meta/history").read_text()
    assert holding(workspace.prefix) == []
