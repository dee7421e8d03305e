"""The final check imports the spec's direct dependencies, in the environment's own Python."""

import pytest

from conda_gpuenv import api
from conda_gpuenv.doctor.examine import check_installed
from conda_gpuenv.doctor.run.imports import ImportFailure
from conda_gpuenv.doctor.run.modules import modules_of
from conda_gpuenv.prefix.environment import Environment
from support.fakes import machine
from support.packages import SITE_PACKAGES
from support.workspace import AMPERE


def check(environment, **code):
    for name, text in code.items():
        environment.wheel(name, "1.0", {f"{name}/__init__.py": text})
    return check_installed(environment.prefix, machine("RTX 3060"), list(code))


def failures(findings):
    return {finding.package: finding for finding in findings if isinstance(finding, ImportFailure)}


@pytest.mark.parametrize(
    ("code", "missing"),
    [
        ("from hub import gone", None),
        ("import hub; hub.gone", None),
        ("import hub.gone", "hub.gone"),
        ("import hub; hub.fail()", None),
        ("try: from hub import gone\nexcept ImportError as e: raise RuntimeError('lazy') from e", None),
    ],
)
def test_the_likely_pair_is_named(conda_env, code, missing):
    conda_env.wheel("the-hub", "2.0", {"hub/__init__.py": "def fail(): raise ValueError('gone')"})
    conda_env.wheel("middle", "0.5", {"middle.py": code})
    (failure,) = failures(check(conda_env, app="import middle")).values()
    assert (failure.culprits, failure.missing_module) == (("app", "middle", "the-hub"), missing)
    assert "gone" in failure.error and failure.error in failure.message
    assert "middle 0.5 probably does not fit the-hub 2.0" in failure.hint
    assert not failure.is_error


def test_a_crash_or_a_hang_hides_no_other_failure(conda_env, monkeypatch):
    monkeypatch.setattr("conda_gpuenv.doctor.examine.TIME_LIMIT_SECONDS", 2)
    findings = check(
        conda_env,
        sound="",
        crashes="import os; os.abort()",
        hangs="import time; time.sleep(600)",
        exits="raise SystemExit(0)",
        lacks="import absent",
    )
    found = failures(findings)
    assert list(found) == ["crashes", "exits", "lacks"]
    assert "crashed" in found["crashes"].message and found["lacks"].missing_module == "absent"
    (slow,) = (finding for finding in findings if "hangs" in finding.message)
    assert slow.severity.value == "info"


def test_sound_packages_share_a_process_and_do_not_spoil_each_other(conda_env, tmp_path):
    log = tmp_path / "log"
    mark = f"import os, sys; print(os.getpid(), file=open({str(log)!r}, 'a'))\n"
    assert not failures(check(conda_env, one=mark, two=mark, shy=mark + "assert 'one' not in sys.modules"))
    first, second, third, again = log.read_text().split()
    assert first == second == third != again


def test_an_import_leaves_the_home_folder_alone(conda_env, tmp_path):
    assert not failures(check(conda_env, app="import os; os.makedirs(os.path.expanduser('~/.app'))"))
    assert not (tmp_path / "home/.app").exists()


@pytest.mark.parametrize(
    ("name", "files", "expected"),
    [
        ("pyyaml", ["yaml/__init__.py", "_yaml/__init__.py", "tests/__init__.py"], ["yaml"]),
        ("my-lib", ["my_lib/__init__.py", "my_lib/sub/__init__.py", "other/__init__.py"], ["my_lib"]),
        ("protobuf", ["google/protobuf/__init__.py", "google/_upb/_message.abi3.so"], ["google.protobuf"]),
        ("six", ["six.py", "setup.py"], ["six"]),
        ("ops", ["fast.cpython-312-x86_64-linux-gnu.so", "ops.libs/libz.so"], ["fast"]),
        ("data", ["data/words.txt"], []),
    ],
)
def test_the_modules_come_from_the_installed_files(virtualenv, name, files, expected):
    environment = Environment(virtualenv.wheel(name, "1.0", dict.fromkeys(files, "")).prefix)
    assert modules_of(environment.wheels[name], environment) == expected


def test_create_keeps_the_environment_and_does_not_call_it_ready(workspace):
    workspace.cuda_11().paddle()
    workspace.index.add("old-app", "1.0", {"old_app/__init__.py": "from numpy import float"})
    workspace.channel.add("plot-base", "1.0", {f"{SITE_PACKAGES}/plot/__init__.py": "import absent"})
    workspace.channel.add("plot", "1.0", depends=["plot-base"])
    spec = workspace.spec('frameworks.paddle = "*"\n[dependencies]\npip = ["Old_App>=1"]\nconda = ["plot"]')
    status, printed = workspace.text("create", "-f", spec, "-p", workspace.prefix, "-y", *AMPERE)
    assert status == 0 and "is ready" not in printed.out + printed.err
    assert "plot and old-app cannot be imported" in " ".join((printed.out + printed.err).split())

    made = api.create(api.Request(spec, machine=api.TargetSpec(("RTX 3060",), "580")), "env")
    assert [each.culprits for each in made.failed_imports] == [("plot-base",), ("old-app", "numpy")]


@pytest.mark.parametrize("code", ["import absent", "import os; os.abort()"])
def test_packages_that_need_no_framework_are_imported_meanwhile(conda_env, tmp_path, monkeypatch, code):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    flag, probed = str(tmp_path / "flag"), set()
    waits = f"import os, time\nwhile not os.path.exists({flag!r}): time.sleep(0.01)"
    conda_env.wheel("waits", "1.0", {"waits/__init__.py": waits}, requires=["torch"])
    frees = f"open({flag!r}, 'w')\ntry: import optional\nexcept ImportError: pass"
    for name, text in {"frees": frees, "fails": code, "after": ""}.items():
        conda_env.wheel(name, "1.0", {f"{name}/__init__.py": text})
    names = ["waits", "frees", "fails", "after"]
    findings = check_installed(conda_env.prefix, machine("RTX 3060"), names, probed=probed)
    assert list(failures(findings)) == ["fails"] and "not checked" not in str(findings)
    assert {"after", *(["optional"] if "absent" in code else [])} <= probed
