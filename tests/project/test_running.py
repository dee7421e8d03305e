"""`create -f . --adapt`: the project's imports are run, and what fails is cured or reported."""

import os

import pytest

from support.workspace import AMPERE, names, said


@pytest.fixture
def create(workspace, project):
    def run(files):
        return workspace.ok(
            "create", "-f", project.write(files), "--adapt", "--cpu", "-y", "-p", workspace.prefix
        )

    return run


def test_a_package_is_supplied_only_if_it_is_well_known_and_holds_the_module(workspace, create, project):
    workspace.index.add("pyyaml", "6.0", {"yaml/__init__.py": ""})
    workspace.index.add("pillow", "10.0", {"other/__init__.py": ""})
    workspace.wheel("labprivate", "1.0")
    answer = create({"demo.py": "import yaml\nimport PIL\nimport labprivate\nopen('RAN', 'w')"})
    assert (names(answer["plans"][0], "pip"), answer["ready"]) == ({"pyyaml": "6.0"}, False)
    reason = "The project imports yaml, and does not declare it."
    assert answer["plans"][0]["inferred"] == [{"name": "pyyaml", "reason": reason, "source": "demo.py:1"}]
    assert "demo.py:3: `import labprivate` fails: ModuleNotFoundError" in said(answer)
    assert [path.name for path in project.folder.iterdir()] == ["demo.py"]


def test_failures_lead_to_the_missing_package_and_the_nearest_release(workspace, create, project):
    for number in range(1, 12):
        code = "def old(): pass" if 2 <= number <= 4 else "# old has gone"
        workspace.index.add("hub", f"{number}.0", {"hub/__init__.py": code})
    workspace.index.add("trainer", "1.0", {"trainer/__init__.py": "import tqdm"})
    workspace.wheel("tqdm", "4.0")
    files = {"requirements.txt": "hub\ntrainer", "model.py": "import trainer\nfrom hub import old"}
    answer = create(files | {"train.py": "import model", "README.md": "`python train.py --fast`"})
    expected = {"hub": "4.0", "trainer": "1.0", "tqdm": "4.0"}
    assert (names(answer["plans"][0], "pip"), answer["ready"]) == (expected, True)
    assert {each["name"]: each["source"] for each in answer["plans"][0]["inferred"]}["hub"] == "model.py:2"
    assert not workspace.ok("update", "-p", workspace.prefix, "-y")["changes"]

    workspace.ok("init", "--from", project.folder, "--adapt", "--cpu")
    assert names(workspace.ok("plan", "-f", "spec.toml", "--cpu")["plans"][0], "pip") == expected


def test_numpys_abi_leads_to_the_numpy_that_fits(workspace, create):
    workspace.wheel("numpy", "1.26.4")
    workspace.wheel("numpy", "2.2.0")
    code = "import numpy\nif numpy.VERSION > '2': raise ValueError('numpy.dtype size changed')"
    workspace.index.add("old", "1.0", {"old/__init__.py": code}, requires=["numpy"])
    answer = create({"requirements.txt": "old", "main.py": "import old"})
    assert (names(answer["plans"][0])["numpy"], answer["ready"]) == ("1.26.4", True)


def test_what_cannot_be_cured_comes_with_its_place_and_the_smallest_edit(workspace, create):
    workspace.index.add("vision", "2.0", {"vision/__init__.py": "", "vision/colors.py": "def gray(): pass"})
    files = {
        "requirements.txt": "vision",
        "main.py": "import lab.data",
        "lab/data.py": "\nfrom vision.old import gray",
    }
    answer = create(files)
    assert not answer["ready"]
    assert "In lab/data.py:2, write `from vision.colors import gray`." in said(answer)


def test_the_imports_run_without_the_network(workspace, create, serve, tmp_path):
    server = serve(tmp_path)
    answer = create(
        {
            "main.py": "import lab.weights",
            "lab/weights.py": f"import urllib.request as r\nr.urlopen('{server.url}')",
        }
    )
    assert not answer["ready"]
    assert "It wants the network" in said(answer)


def test_the_readmes_first_command_is_shown(workspace, project):
    folder = project.write({"main.py": "import os", "README.md": "```\n$ python main.py --size 2\n```"})
    _, printed = workspace.text("create", "-f", folder, "--adapt", "--cpu", "-y", "-p", workspace.prefix)
    assert "first command is: python main.py --size 2" in printed.out


def test_what_was_only_inferred_never_refuses_a_plan(workspace, project):
    workspace.wheel("six", "1.0")
    workspace.wheel("tqdm", "1.0", "absent")
    files = {"requirements.txt": "six", "main.py": "import tqdm", "README.md": "```\npip install gone\n```"}
    [plan] = workspace.ok("plan", "-f", project.write(files), "--adapt", "--cpu")["plans"]
    assert names(plan, "pip") == {"six": "1.0"}
    assert {each["name"]: each["chosen"] for each in plan["adapted"]} == {"tqdm": None, "gone": None}


def test_an_inferred_nvcc_that_the_channels_lack_is_a_warning_and_not_ready(workspace, project, configure):
    workspace.cuda_11().paddle()
    nvcc = workspace.sandbox.write("cuda/bin/nvcc", "#!/bin/sh\necho release 13.0")
    nvcc.chmod(0o755)
    configure(PATH=os.pathsep.join([str(nvcc.parent), *os.get_exec_path()]))
    folder = project.write({"main.py": "def op():\n    from paddle.utils.cpp_extension import load"})
    answer = workspace.ok("create", "-f", folder, "--adapt", *AMPERE, "-y", "-p", workspace.prefix)
    assert (answer["ready"], "main.py:2: what this compiles cannot be loaded" in said(answer)) == (
        False,
        True,
    )
    assert list(answer["plans"][0]["frameworks"]) == ["paddle"]
    assert "the code that main.py:2 compiles will not run" in said(answer)


def test_adapting_passes_over_the_nvcc_that_is_downloaded_past_the_mirror(workspace):
    workspace.split_cuda("12.4")
    for name, version in {
        "cudatoolkit": "11.7.0",
        "cudatoolkit-dev": "11.7.0",
        "cuda-nvcc": "12.4.1",
        "gxx_linux-64": "11.2",
    }.items():
        workspace.channel.add(name, version)
    spec = workspace.spec('cuda = { version = "11.7", components = ["nvcc"] }')

    def nvcc(driver):
        return workspace.ok("plan", "-f", spec, "--adapt", "--gpu", "RTX 3060", "--driver", driver)["plans"][
            0
        ]["toolchain"]["nvcc"]

    assert (nvcc("580"), nvcc("515")) == ("12.4.1", "11.7.0")


def test_an_inferred_repository_that_cannot_be_reached_is_left_out(workspace, project):
    project.commit({"README.md": f"```\npip install git+{project.folder.as_uri()}/gone.git\n```"})
    project.git("remote", "add", "origin", project.folder)
    answer = workspace.ok("plan", "-f", project.folder, "--adapt", "--cpu")
    assert "gone is not added for README.md:2: it cannot be reached" in said(answer)


def test_a_test_that_misreads_a_version_is_named(workspace, create):
    workspace.wheel("vision", "0.16")
    old = "import vision\nif float(vision.VERSION[:3]) < 0.5:\n    import os\n    from vision import gone"
    answer = create({"requirements.txt": "vision", "main.py": "import lab.misc", "lab/misc.py": old})
    assert "The test at lab/misc.py:2 takes the installed version for another." in said(answer)


def test_a_folder_without_any_file_is_remembered_and_locked_as_a_whole(workspace, create, project):
    workspace.wheel("six", "1.0")
    workspace.wheel("tqdm", "1.0")
    create({"main.py": "import six"})
    assert workspace.ok("lock", "-p", workspace.prefix)["lock"] == str(project.folder / "requirements.lock")
    project.write({"main.py": "import six, tqdm"})
    assert not workspace.run("lock", "-f", project.folder, "--check")["success"]
    assert "tqdm" in names(workspace.ok("update", "-p", workspace.prefix, "-y")["plans"][0])
    assert "init --from" in said(workspace.run("add", "-p", workspace.prefix, "idna"))


def test_a_header_that_a_build_lacks_is_supplied(workspace, create, project):
    workspace.channel.add("glm", "1.0", {"include/glm/glm.hpp": ""})
    workspace.channel.add("pip", "25.1", depends=["python"])
    backend = """
import subprocess, sys, zipfile
def build_wheel(folder, *_, **__):
    source = b"#include <glm/glm.hpp>"
    subprocess.run(["gcc", "-E", f"-I{sys.prefix}/include", "-xc", "-"], input=source, check=True)
    with zipfile.ZipFile(f"{folder}/mesh-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("mesh.py", "")
        wheel.writestr("mesh-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: mesh\\nVersion: 1\\n")
        wheel.writestr("mesh-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("mesh-1.dist-info/RECORD", "")
    return "mesh-1-py3-none-any.whl"
"""
    pyproject = (
        'project = { name = "mesh", version = "1" }\n'
        'build-system = { requires = [], build-backend = "backend", backend-path = ["."] }'
    )
    files = {"ext/pyproject.toml": pyproject, "ext/backend.py": backend}
    answer = create(files | {"requirements.txt": "./ext", "main.py": "import mesh"})
    assert (answer["ready"], names(answer["plans"][0], "conda")["glm"]) == (True, "1.0"), said(answer)
    assert "mesh includes glm/glm.hpp." in said(answer)


def test_a_line_that_fails_gets_the_release_that_it_was_written_for(workspace, create, project):
    error = """def turn(): raise RuntimeError(f'It cannot be compiled:\\n  File "{__file__}", line 1')"""
    workspace.index.add("geometry", "1.0", {"geometry.py": "def turn(): pass"}, day="2022-01-01")
    workspace.index.add("geometry", "2.0", {"geometry.py": error}, day="2023-06-01")
    project.commit(
        {"requirements.txt": "geometry", "lab/old.py": "import geometry\ngeometry.turn()"}, "2023-01-01"
    )
    project.commit({"main.py": "import lab.old"}, "2024-01-01")
    answer = create({})
    assert (names(answer["plans"][0], "pip"), answer["ready"]) == ({"geometry": "1.0"}, True), said(answer)


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({"main.py": "import timm\nassert timm.__version__ == '1.0'  # no other"}, "1.0"),
        ({"main.py": "from timm.utils import check_min_version\ncheck_min_version('3.0.dev0')"}, "3.0"),
        ({"main.py": "import timm\nrequire_version('timm>=2.5', 'Upgrade it')"}, "3.0"),
        (
            {"main.py": "import timm", "README.md": "This builds on [`timm==1.0`](https://example.org)."},
            "1.0",
        ),
        ({"main.py": "import timm\n# assert timm.__version__ == '1.0'"}, "2.0"),
    ],
)
def test_a_version_that_the_code_or_a_sentence_insists_on_is_planned(workspace, project, files, version):
    for number in (1, 2, 3):
        workspace.index.add("timm", f"{number}.0", {"timm/__init__.py": ""}, day=f"202{number}-01-01")
    flags = ("--adapt", "--cpu", "--as-of", "2022-06-01")
    [plan] = workspace.ok("plan", "-f", project.write(files), *flags)["plans"]
    assert names(plan, "pip") == {"timm": version}
