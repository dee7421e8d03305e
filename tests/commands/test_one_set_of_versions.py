"""A spec's targets share the newest versions that serve them all, or are told why not."""

from support.workspace import names, said

TARGETS = {
    "desk": '{ gpus = ["RTX 4090"], driver = "580" }',
    "cluster": '{ gpus = ["H100"], driver = "535" }',
    "old": '{ gpus = ["GTX 1080"], driver = "580" }',
    "new": '{ gpus = ["RTX 5090"], driver = "580" }',
}


def spec(workspace, *targets):
    lines = [f"targets.{name} = {TARGETS[name]}" for name in targets]
    return workspace.spec("\n".join(['frameworks.torch = "*"', 'dependencies.pip = ["addon"]', *lines]))


def stock(workspace):
    workspace.torch("2.7.1", "12.6", cubins=("60", "86", "90"))
    workspace.torch("2.10.0", "12.8", cubins=("86", "90", "120"))
    workspace.torch("2.11.0", "13.0", cubins=("86", "90", "120"))
    for version, torch in (("1", "2.7.1"), ("2", "2.10.0"), ("3", "2.11.0")):
        workspace.wheel("addon", version, f"torch=={torch}")


def versions(answer):
    return {plan["target"]["name"]: (names(plan)["torch"], names(plan)["addon"]) for plan in answer["plans"]}


def test_all_take_the_newest_that_the_oldest_driver_runs_and_a_note_says_so(workspace):
    stock(workspace)
    answer = workspace.ok("plan", "-f", spec(workspace, "desk", "cluster"))
    assert versions(answer) == {"desk": ("2.10.0", "2"), "cluster": ("2.10.0", "2")}
    assert "cluster: For its sake the other targets too have torch 2.10.0 instead of 2.11.0" in said(answer)
    assert "needs driver 580" in said(answer)


def test_where_no_release_serves_all_one_target_differs_with_its_cause(workspace):
    stock(workspace)
    answer = workspace.ok("plan", "-f", spec(workspace, "new", "old", "cluster"))
    assert versions(answer) == {"new": ("2.10.0", "2"), "old": ("2.7.1", "1"), "cluster": ("2.10.0", "2")}
    assert "old: The plan differs from that of cluster: it has torch 2.7.1 instead of 2.10.0" in said(answer)
    assert "does not serve these cards" in said(answer)


def test_a_lock_keeps_its_versions_until_it_is_upgraded(workspace):
    stock(workspace)
    workspace.ok("lock", "-f", spec(workspace, "desk"))
    file = spec(workspace, "desk", "cluster")
    answer = workspace.ok("lock", "-f", file)
    assert versions(answer) == {"desk": ("2.11.0", "3"), "cluster": ("2.10.0", "2")}
    assert "cluster: The plan differs from that of desk" in said(answer)
    assert set(versions(workspace.ok("lock", "-f", file, "--upgrade")).values()) == {("2.10.0", "2")}
