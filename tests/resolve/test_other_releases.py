"""A package that does not fit leads to the nearest release that does, with few downloads."""

import pytest

from support.native import shared_library
from support.packages import LINUX_WHEEL
from support.workspace import AMPERE, names, said


def publish(workspace, version, *requires, day="2024-01-01", source="", **library):
    files = {"quux/__init__.py": "import quux._C", "quux/_C.so": shared_library("_C.so", source, **library)}
    workspace.index.add("quux", version, files, requires=requires, tag=LINUX_WHEEL, day=day)


def lock(workspace, text, *flags):
    """The answer, and the log."""
    arguments = ("lock", "-f", workspace.spec(text), *AMPERE, *flags)
    log = workspace.text(*arguments, "-v")[1].err
    return workspace.run(*arguments), log


def test_the_newest_release_with_kernels_is_found_far_back_by_bisection(workspace):
    workspace.wheel("quux", "0.1")
    for minor in range(40):
        publish(workspace, f"1.{minor}", cubins=("86",) if 2 <= minor <= 12 else ("90",))
    answer, log = lock(workspace, 'dependencies.pip = ["quux"]')
    assert names(answer["plans"][0])["quux"] == "1.12"
    assert 0 < log.count("Reading quux") <= 10


def test_where_no_release_has_kernels_for_the_card_one_without_any_is_not_taken(workspace):
    workspace.wheel("quux", "0.1")
    for minor in range(9):
        publish(workspace, f"1.{minor}", cubins=("90",))
    answer, _ = lock(workspace, 'dependencies.pip = ["quux"]')
    assert "quux 1.8 has no kernels" in answer["findings"][0]["message"]
    assert "gave up" not in said(answer)


def test_with_a_day_the_first_later_release_with_kernels_is_taken(workspace):
    for minor in range(12):
        cubins = ("86",) if minor >= 9 else ("70",)
        publish(workspace, f"1.{minor}", cubins=cubins, day=f"2024-{minor + 1:02}-01")
    answer, _ = lock(workspace, 'dependencies.pip = ["quux"]', "--as-of", "2024-01-15")
    assert names(answer["plans"][0])["quux"] == "1.9"


@pytest.mark.parametrize(("torch", "quux"), [("2.2", ""), ("*", "==2")])
def test_an_extension_and_its_framework_are_matched_by_their_days(workspace, torch, quux):
    for month in range(1, 12):
        symbol = f"_ZN3c103v{month:02}Ev"
        workspace.torch(f"2.{month}.0", exports=f"void {symbol}(void) {{}}", day=f"2024-{month:02}-01")
        calls = f"void {symbol}(void); void run(void) {{ {symbol}(); }}"
        library = {"source": calls, "cubins": ("86",), "needs": ("libc10.so",)}
        publish(workspace, str(month), "torch", day=f"2024-{month:02}-10", **library)
    workspace.wheel("numpy", "1.26.4")
    answer, _ = lock(workspace, f'frameworks.torch = "{torch}"\ndependencies.pip = ["quux{quux}"]')
    assert answer["success"], said(answer)
    assert [names(answer["plans"][0])[name] for name in ("torch", "quux")] == ["2.2.0", "2"]
