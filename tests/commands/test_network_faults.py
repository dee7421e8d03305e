"""A busy server, a proxy's login page and a cache that cannot be written are each named as the cause."""

import pytest

from support.sandbox import codes
from support.workspace import said

APP = 'dependencies.pip = ["app"]\n'
STEPS = ["repodata.json", "/index/app/", ".whl", ".tar.bz2", "team.toml"]


@pytest.fixture
def server(workspace, serve, configure):
    workspace.wheel("app", "1.0")
    workspace.sandbox.write("team.toml", APP)
    server = serve(workspace.sandbox.folder)
    workspace.sandbox.use_channels(f"{server.url}/channel")
    configure(PIP_INDEX_URL=f"{server.url}/index", PIP_RETRIES="1")
    return server


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(("fault", "cause"), [("busy", "429"), ("login", "login page")])
def test_the_cause_is_named_and_the_next_run_works(workspace, server, step, fault, cause):
    server.faults[step] = [fault] * 99
    command = ("create", "-f", workspace.spec(f'extends = "{server.url}/team.toml"'), "--cpu", "-y")
    answer = workspace.run(*command, "-p", workspace.prefix)
    assert (codes(answer), cause in said(answer)) == (["source-unreachable"], True), said(answer)
    server.faults.clear()
    workspace.ok(*command, "-p", workspace.prefix)


@pytest.mark.parametrize("source", ["-f", "--lock"])
def test_a_package_cache_that_cannot_be_written(workspace, server, configure, source):
    spec = workspace.spec(APP)
    workspace.ok("lock", "-f", spec, "--cpu")
    configure(CONDA_PKGS_DIRS=str(spec / "pkgs"))  # under a file, where not even root can write
    file = spec if source == "-f" else spec.with_suffix(".lock")
    answer = workspace.run("create", source, file, "--cpu", "-y", "-p", workspace.prefix)
    assert (codes(answer), "package cache cannot be written" in said(answer)) == (["invalid-file"], True)


@pytest.mark.parametrize(
    ("fault", "requirement"),
    [
        ("silent", "{}/index/app/app-1.0-py3-none-any.whl"),
        ("stall", "{}/index/app/app-1.0-py3-none-any.whl"),
        ("silent", "git+{}/app.git"),
    ],
)
def test_a_server_that_falls_silent_is_given_up(workspace, server, configure, fault, requirement):
    configure(PIP_DEFAULT_TIMEOUT="1", PIP_RETRIES="0")
    server.faults["app"] = [fault] * 99
    spec = workspace.spec(f'dependencies.pip = ["app @ {requirement.format(server.url)}"]')
    answer = workspace.run("plan", "-f", spec, "--cpu")
    assert codes(answer) == ["source-unreachable"], said(answer)
    assert len(server.faults["app"]) > 94
