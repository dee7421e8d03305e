"""Real shells, running what conda, mamba and micromamba tell them to."""

import os
import random
import shlex
import subprocess
import sys
from dataclasses import dataclass

import pytest

from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.prefix.record import Record, write_record
from conda_gpuenv.prefix.wiring import wire
from conda_gpuenv.runtime.scripts import SCRIPT_NAME
from support.activation import TEXT, Session, make_prefix, random_steps
from support.fakes import put
from support.packages import Link
from support.tools import tool


@dataclass
class Shell:
    command: tuple[str, ...]
    suffix: str  # of the scripts that it sources
    source: str
    first: str  # puts an entry first on LD_LIBRARY_PATH
    preamble: str = ""


POSIX_FIRST = 'export LD_LIBRARY_PATH="{0}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'
SHELLS = {
    "bash": Shell(("bash", "--norc", "-eu"), "sh", ". {}", POSIX_FIRST),
    "zsh": Shell(("zsh", "-feu"), "sh", ". {}", POSIX_FIRST),
    "dash": Shell(("dash", "-eu"), "sh", ". {}", POSIX_FIRST),
    "fish": Shell(
        ("fish", "--no-config"),
        "fish",
        "source {}",
        'set -gx LD_LIBRARY_PATH (string replace -r "^{0}:\\$" {0} "{0}:$LD_LIBRARY_PATH")',
    ),
    "tcsh": Shell(
        ("tcsh", "-fe"),
        "csh",
        "source {}",
        'if (! $?LD_LIBRARY_PATH) setenv LD_LIBRARY_PATH\nif ("$LD_LIBRARY_PATH" != "") '
        'setenv LD_LIBRARY_PATH ":$LD_LIBRARY_PATH"\nsetenv LD_LIBRARY_PATH "{0}$LD_LIBRARY_PATH"',
    ),
    "xonsh": Shell(
        ("xonsh", "--no-rc", "--no-script-cache"),
        "sh",
        "execx(open('{}').read())",
        "$LD_LIBRARY_PATH = ['{0}', *${{...}}.get('LD_LIBRARY_PATH', [])]",
    ),
    "powershell": Shell(
        ("pwsh", "-NoProfile", "-File"),
        "ps1",
        "Invoke-Expression (Get-Content -Raw {})",
        '$Env:LD_LIBRARY_PATH = if ($Env:LD_LIBRARY_PATH) {{ "{0}:$Env:LD_LIBRARY_PATH" }} else {{ "{0}" }}',
        preamble="Set-StrictMode -Version Latest; $ErrorActionPreference = 'Stop'",
    ),
}
STARTS = [
    {},
    {"LD_LIBRARY_PATH": "", "NOTE": "", "LIBRARY_PATH": ""},
    {"LD_LIBRARY_PATH": "/opt/a b::/opt/c*", "NOTE": TEXT[::-1], "LIBRARY_PATH": "/a b:/c*"},
]


def run_steps(shell, folder, steps, start):
    """The environment after each step: a command whose output the shell then runs."""
    lines = [shell.preamble]
    for number, step in enumerate(steps):
        (folder / f"step{number}").write_text(f"set -e; {{ {step}; echo; }} >{folder}/code")
        (folder / f"look{number}").write_text(f"env -0 >{folder}/state{number}")
        code = shell.source.format(folder / "code")
        lines += [f"/bin/sh {folder}/step{number}", code, f"/bin/sh {folder}/look{number}"]
    script = folder / f"session.{shell.suffix}"
    script.write_text("\n".join(lines) + "\n")
    env = {"PATH": "/usr/bin:/bin", "HOME": str(folder), "LANG": "C.UTF-8", "MAMBA_ROOT_PREFIX": str(folder)}
    env |= {"POWERSHELL_TELEMETRY_OPTOUT": "1", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1", **start}
    command = [tool(shell.command[0]), *shell.command[1:], script]
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, input="")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    states = [(folder / f"state{number}").read_text().split("\0")[:-1] for number in range(len(steps))]
    return [dict(entry.split("=", 1) for entry in state) for state in states]


def sourcing(name, *folders):
    """Steps that run our scripts in the prefix that the link `plain` leads to."""
    shell = SHELLS[name]
    source = "source-bash --suppress-skip-message -n {}" if name == "xonsh" else shell.source
    scripts = (f"./plain/etc/conda/{folder}/{SCRIPT_NAME}.{shell.suffix}" for folder in folders)
    return [shlex.join(["echo", source.format(script)]) for script in scripts]


def command_for(step, manager, name):
    if step.action == "edit":
        return shlex.join(["printf", "%s", SHELLS[name].first.format(step.entry)])
    if step.action == "update":
        return shlex.join(["cp", "-R", f"{step.update}/etc", str(step.prefix)])
    if step.action == "delete":
        return shlex.join(["rm", "-r", str(step.prefix)])
    if manager == "conda":
        return shlex.join([sys.executable, "-m", "conda", f"shell.{name}", *map(str, step.arguments)])
    return shlex.join([str(tool(manager)), "shell", *map(str, step.arguments), "--shell", name])


@pytest.mark.parametrize("name", SHELLS)
@pytest.mark.parametrize("manager", ["conda", "mamba", "micromamba"])
def test_any_sequence_leaves_only_the_top_environment_and_ends_as_it_began(tmp_path, manager, name):
    if name == "tcsh" and manager != "conda":
        pytest.skip("mamba 2 quotes the path of every csh script twice, so that tcsh finds none")
    # conda is slow to start, and mamba shares micromamba's code.
    for number, start in enumerate(STARTS if manager == "micromamba" else STARTS[-1:]):
        folder = tmp_path / str(number)
        session = Session(folder, start)
        # With no edit, a path that was unset or empty must end so.
        steps = random_steps(session, random.Random(f"{manager} {name} {number}"), edits=start is STARTS[-1])
        states = run_steps(SHELLS[name], folder, [command_for(s, manager, name) for s in steps], start)
        session.check(steps, states)


@pytest.mark.parametrize("start", STARTS, ids=["unset", "empty", "set"])
@pytest.mark.parametrize("name", SHELLS)
def test_prefix_and_variables_stay_text(tmp_path, name, start):
    # The managers' own quoting fails on such a prefix, so the scripts are reached through a plain link.
    prefix = make_prefix(
        tmp_path / 'it\'s "$x" 100% a!b `id` [x]* 环境', {"NOTE": TEXT, "EMPTY": ""}, nvcc=True
    )
    (tmp_path / "plain").symlink_to(prefix)
    shell, steps = SHELLS[name], sourcing(name, "activate.d", "activate.d", "deactivate.d")
    before, once, twice, after = run_steps(
        shell, tmp_path, [":", *steps], {**start, "CONDA_PREFIX": str(prefix)}
    )
    path = ":".join(filter(None, [f"{prefix}/lib/gpuenv", start.get("LD_LIBRARY_PATH")]))
    expected = {"LD_LIBRARY_PATH": path, "NOTE": TEXT, "EMPTY": "", "CUDA_HOME": str(prefix)}
    links = ":".join(filter(None, [f"{prefix}/lib/gpuenv", start.get("LIBRARY_PATH")]))
    expected |= {"LIBRARY_PATH": links, "FORCE_CUDA": "1"}
    assert {key: once.get(key) for key in expected} == expected
    assert Session.ours(twice) == Session.ours(once)
    assert Session.ours(after) == Session.ours(before)


def test_a_name_that_would_be_code_is_refused(tmp_path):
    prefix = make_prefix(tmp_path / "env", {})
    write_record(prefix, Record(variables={"A; rm x": "1"}))
    with pytest.raises(Refusal) as caught:
        wire(prefix)
    assert caught.value.findings[0].code is Code.INVALID_FILE


@pytest.mark.skipif(os.path.exists("/sys/module/nvidia"), reason="the real driver would answer")
@pytest.mark.parametrize("name", SHELLS)
def test_an_old_driver_gets_the_link_folder_for_forward_compatibility(tmp_path, name):
    prefix = make_prefix(tmp_path / "it's a!b [x]*", {})
    put(prefix, {"conda-meta/cuda-compat-impl-595.45.04-0.json": "{}", "cuda-compat/libcuda.so.1": ""})
    wire(prefix)
    put(tmp_path, {"nvidia-smi": "#!/bin/sh\necho 535.104.05", "plain": Link(prefix)})
    (tmp_path / "nvidia-smi").chmod(0o755)
    start = {"CONDA_PREFIX": str(prefix), "PATH": f"{tmp_path}:/usr/bin:/bin"}
    during, after = run_steps(SHELLS[name], tmp_path, sourcing(name, "activate.d", "deactivate.d"), start)
    assert (during["LD_LIBRARY_PATH"], Session.ours(after)) == (f"{prefix}/lib/gpuenv-compat", {})
