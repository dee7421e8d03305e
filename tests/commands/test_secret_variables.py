"""Passwords and tokens under [variables], and on the command line."""

import json
import sys
from pathlib import Path

import pytest

from conda_gpuenv.runtime.secrets import SECRETS_FOLDER, is_secret
from support.workspace import said

SPEC = """[variables]
HF_TOKEN = "hush 'one'"
TRACKER = "https://me:hush-two@tracker.example.org"
TOKENIZERS_PARALLELISM = "false"
"""
SECRETS = """HF_TOKEN=x1 PGPASSWORD=123456 AWS_SECRET_ACCESS_KEY=/a+b WANDB_API_KEY=abc DB_PASS=x GITHUB_PAT=x
SERVICE_KEY=0123456789abcdef01234 HUB=hf_aB3aB3aB3aB3aB3aB3aB3a DB=postgres://me:pw@db/x DSN=host=a;Password=b
FEED=https://example.org/?token=abc"""
PUBLIC = """MAX_TOKENS=4096 EOS_TOKEN=</s> HF_HUB_DISABLE_IMPLICIT_TOKEN=1 SORT_KEY=name HF_TOKEN_PATH=/hf1
GOOGLE_APPLICATION_CREDENTIALS=/etc/a.json REMOTE=ssh://me@example.org/x HF_TOKEN=${HF_TOKEN} BYPASS=all"""


@pytest.mark.parametrize(("texts", "expected"), [(SECRETS, True), (PUBLIC, False)])
def test_what_counts_as_a_secret(texts, expected):
    assert [text for text in texts.split() if is_secret(*text.split("=", 1)) != expected] == []


def holding(folder, text="hush"):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return sorted(path.relative_to(folder).as_posix() for path in files if text.encode() in path.read_bytes())


def activated(workspace, name, **shell):
    script = 'export CONDA_PREFIX=$0; . "$0"/etc/conda/activate.d/*.sh; printenv $1'
    return workspace.sandbox.run("bash", "-c", script, workspace.prefix, name, env=shell).stdout.strip()


def test_the_environment_sets_them_from_private_files_and_follows_the_spec(workspace):
    workspace.create(SPEC, ["--cpu"])
    assert holding(workspace.prefix) == [f"{SECRETS_FOLDER}/HF_TOKEN", f"{SECRETS_FOLDER}/TRACKER"]
    assert {path.stat().st_mode & 0o777 for path in (workspace.prefix / SECRETS_FOLDER).iterdir()} == {0o600}
    assert activated(workspace, "HF_TOKEN") == "hush 'one'"
    assert "hush" not in json.dumps(workspace.ok("init", "-p", workspace.prefix, "-d"))

    workspace.spec(SPEC.replace("'one'", "three"))
    workspace.ok("update", "-p", workspace.prefix, "-y")
    assert activated(workspace, "HF_TOKEN") == "hush three"
    workspace.spec("variables.OTHER = '1'")
    workspace.ok("update", "-p", workspace.prefix, "-y")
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
    # A new token leaves the lock up to date, and still reaches an environment that follows it.
    workspace.spec(SPEC.replace("'one'", "three"))
    workspace.ok("update", "-p", workspace.prefix, "-y")
    assert activated(workspace, "HF_TOKEN") == "hush three"


def test_a_released_lock_still_sets_its_secret_and_hands_it_on_to_no_export(workspace):
    workspace.ok("lock", "-f", workspace.spec(SPEC), "--cpu")
    lock = Path("spec.lock")
    lock.write_text(lock.read_text().replace("${HF_TOKEN}", "hush"))
    assert "hush" not in workspace.ok("export", "--lock", lock, "--format", "dockerfile")["text"]
    assert workspace.from_lock()["success"]
    assert activated(workspace, "HF_TOKEN") == "hush"
    assert holding(workspace.prefix) == [f"{SECRETS_FOLDER}/HF_TOKEN"]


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
