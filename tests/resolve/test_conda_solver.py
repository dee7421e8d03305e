"""conda's solves obey a pin's channel, and are never taken from the cache once a channel has changed."""

import pytest

from conda_gpuenv.resolve.conda import solver
from support.packages import Channel
from support.workspace import names, said


@pytest.mark.parametrize("public_version", ["1", "2"])
@pytest.mark.parametrize("listed", ["tool", "app"])
def test_a_pin_holds_its_package_to_its_channel(workspace, listed, public_version):
    patched = Channel(workspace.sandbox.folder / "patched")
    patched.add("tool", "1", {"share/tool": "patched"})
    workspace.channel.add("tool", public_version, {"share/tool": "public"})
    workspace.channel.add("app", "1", depends=["tool"])

    def run(command, *channels, flags=()):
        urls = [channel.url for channel in channels]
        spec = workspace.spec(f'dependencies.conda = ["{listed}"]\nsources.channels = {urls}')
        return workspace.run(command, "-f", spec, "-p", workspace.prefix, "--cpu", "-y", *flags)

    assert run("create", patched, workspace.channel, flags=["--no-check"])["success"]
    (workspace.prefix / "conda-meta/pinned").write_text(f"{patched.url}::tool\n")
    assert run("update", workspace.channel, patched, flags=["--upgrade"])["success"]
    assert (workspace.prefix / "share/tool").read_text() == "patched"
    assert f'you have pinned "{patched.url}::tool"' in said(run("update", workspace.channel))
    assert (workspace.prefix / "share/tool").read_text() == "patched"


@pytest.mark.parametrize("is_overridden", [True, False])
def test_a_new_release_is_planned_whether_or_not_conda_calls_our_loader(
    workspace, monkeypatch, is_overridden
):
    if not is_overridden:
        monkeypatch.delattr(solver._Loader, "_load_repo_info_from_json_path")
    for version in "12":
        workspace.channel.add("tool", version)
        for parsed in workspace.sandbox.folder.glob("pkgs/cache/*.solv"):  # conda's own cache is not at issue
            parsed.unlink()
        assert names(workspace.plan('dependencies.conda = ["tool"]'))["tool"] == version


def test_a_dependency_whose_installed_build_has_left_the_channels_is_replaced(workspace):
    old = Channel(workspace.sandbox.folder / "old")
    old.add("tool", "1")
    workspace.channel.add("tool", "2")
    workspace.channel.add("app", "1", depends=["tool"])
    text = 'dependencies.conda = ["app"]\nsources.channels = {}'
    workspace.create(text.format([old.url, workspace.channel.url]) + "\n", ["--cpu"])
    spec = workspace.spec(text.format([workspace.channel.url]))
    plan = workspace.ok("update", "-f", spec, "-p", workspace.prefix, "--dry-run")["plans"][0]
    assert names(plan)["tool"] == "2"
