"""A project's own files, from the command line to the plan and the environment."""

import hashlib
import shutil

from support.packages import LINUX_WHEEL, WheelIndex, make_wheel
from support.sandbox import codes
from support.workspace import AMPERE, names, said

BACKEND = """
import os, zipfile

def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    name = "app-1.0-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(wheel_directory, name), "w") as wheel:
        wheel.writestr("app.pth", os.getcwd())
        wheel.writestr("app-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: app\\nVersion: 1.0\\n")
        wheel.writestr("app-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("app-1.0.dist-info/RECORD", "")
    return name
"""
PYPROJECT = """\
build-system = { requires = [], build-backend = "backend", backend-path = ["."] }
project = { name = "app", version = "1.0", dependencies = ["six"] }
"""


def plan(workspace, text, *flags, name="requirements.txt"):
    return workspace.run("plan", "-f", workspace.spec(text, name), *AMPERE, *flags)


def planned(answer):
    assert answer["success"], said(answer)
    return names(answer["plans"][0], "pip")


def sha256(file):
    return f"--hash=sha256:{hashlib.sha256(file.read_bytes()).hexdigest()}"


def test_constraints_limit_packages_and_frameworks_and_install_nothing(workspace):
    for version in ("2.7.0", "2.8.0"):
        workspace.torch(version)
    workspace.wheel("six", "1.0")
    workspace.wheel("six", "2.0")
    workspace.wheel("model", "1.0", "six", "torch")
    workspace.spec("six<2\ntorch<2.8\nabsent==1", "limits.txt")
    assert planned(plan(workspace, "-c limits.txt\nmodel")).items() >= {("six", "1.0"), ("torch", "2.7.0")}


def test_pre_and_no_index(workspace):
    workspace.wheel("six", "1.0")
    workspace.wheel("six", "2.0rc1")
    make_wheel(workspace.sandbox.folder / "wheels", "six", "0.5")
    assert planned(plan(workspace, "--pre\nsix")) == {"six": "2.0rc1"}
    assert planned(plan(workspace, "--no-index\n-f wheels\nsix")) == {"six": "0.5"}


def test_hashes_choose_the_file_and_another_file_is_refused(workspace):
    pure, _ = workspace.wheel("six", "1.0"), workspace.wheel("six", "1.0", tag=LINUX_WHEEL)
    assert planned(plan(workspace, f"six==1.0 {sha256(pure)}")) == {"six": "1.0"}
    assert codes(plan(workspace, f"six==1.0 --hash=sha256:{'0' * 64}"))[0] == "hash-mismatch"


def test_a_hash_is_checked_where_the_index_lists_none(workspace):
    make_wheel(workspace.sandbox.folder / "wheels", "six", "1.0")
    file = workspace.spec(f"-f wheels\nsix==1.0 --hash=sha256:{'0' * 64}", "requirements.txt")
    answer = workspace.run("create", "-f", file, "-p", workspace.prefix, "-y", *AMPERE)
    assert (codes(answer)[0], workspace.prefix.exists()) == ("hash-mismatch", False)


def test_a_pyproject_is_installed_editable_and_its_lock_moves_with_it(workspace):
    workspace.wheel("six", "1.0")
    workspace.spec(BACKEND, "app/backend.py")
    workspace.spec("", "app/app.py")
    folder = workspace.spec(PYPROJECT, "app/pyproject.toml").parent
    assert workspace.ok("lock", "-f", folder, *AMPERE)["lock"] == str(folder / "pyproject.lock")
    clone = shutil.move(folder, folder.with_name("clone"))
    workspace.ok("lock", "-f", clone, "--check")
    assert codes(workspace.run("lock", "-f", clone, "--check", "--with", "a"))[0] == "lock-outdated"
    workspace.ok("create", "--lock", clone / "pyproject.lock", "-p", workspace.prefix, "-y", *AMPERE)
    assert workspace.output("import six, app; print(app.__file__)") == str(clone / "app.py")


def test_lock_check_sees_a_change_in_an_included_file(workspace):
    workspace.wheel("six", "1.0")
    workspace.spec("six<2", "limits.txt")
    file = workspace.spec("-c limits.txt\nsix", "requirements.txt")
    workspace.ok("lock", "-f", file, *AMPERE)
    workspace.spec("six<3", "limits.txt")
    assert codes(workspace.run("lock", "-f", file, "--check")) == ["lock-outdated"]


def test_torch_comes_from_the_index_that_uv_names(workspace, serve):
    workspace.torch("2.9.0")
    mirror = workspace.sandbox.folder / "mirror"
    workspace.torch("2.8.0+cu126", "12.6", index=WheelIndex(mirror / "cu126"))
    text = f"""project.dependencies = ["torch"]
tool.uv.sources.torch.index = "a"
tool.uv.index = [{{ name = "a", url = "{serve(mirror).url}/cu126", explicit = true }}]"""
    assert planned(plan(workspace, text, name="pyproject.toml"))["torch"] == "2.8.0+cu126"


def test_a_framework_that_is_needed_and_not_listed_is_named_with_its_flag(workspace):
    workspace.cuda_11().paddle()
    workspace.wheel("visualdl", "2.5")
    assert "`--with paddlepaddle-gpu`" in said(plan(workspace, "visualdl"))
    answer = plan(workspace, "visualdl", "--with", "paddlepaddle-gpu")
    assert list(answer["plans"][0]["frameworks"]) == ["paddle"]
    assert "--with" not in said(answer)


def test_a_cpu_build_beside_a_gpu_framework_is_kept(workspace):
    workspace.torch("2.8.0")
    workspace.wheel("onnxruntime", "1.20.0")
    workspace.python_package("tensorflow", "2.16.1", build="cpu_0")
    workspace.channel.add("tensorflow-cpu", "2.16.1", depends=["tensorflow 2.16.1 cpu_0"])
    text = "dependencies: [tensorflow-cpu, pip: [torch, onnxruntime]]"
    answer = plan(workspace, text, name="environment.yml")
    assert planned(answer)["onnxruntime"] == "1.20.0"
    assert list(answer["plans"][0]["frameworks"]) == ["torch"]
    assert "cpu-build" not in codes(answer)
    assert "`--with onnxruntime-gpu`" in said(answer)


def test_plain_jax_means_the_gpu_build_unless_it_says_cpu(workspace):
    workspace.wheel("jax", "0.4.26", metadata="Provides-Extra: cpu")
    assert "No GPU build of jax" in said(plan(workspace, "jax==0.4.26"))
    assert planned(plan(workspace, "jax[cpu]==0.4.26")) == {"jax": "0.4.26"}


def test_a_conflict_blames_the_file_and_no_key(workspace):
    workspace.wheel("six", "1.0")
    workspace.wheel("model", "1.0", "six>=2")
    message = plan(workspace, "six==1.0\nmodel")["findings"][0]["message"]
    assert "requirements.txt: " in message
    assert "dependencies.pip" not in message


def test_an_override_holds_in_an_environment_named_after_the_folder(workspace, configure):
    configure(CONDA_ENVS_PATH=str(workspace.sandbox.folder / "envs"))
    workspace.wheel("six", "1.0")
    workspace.wheel("model", "1.0", "six>=2")
    text = 'project.dependencies = ["model"]\ntool.uv.override-dependencies = ["six==1.0"]'
    answer = workspace.ok("create", "-f", workspace.spec(text, "ocr/pyproject.toml"), "-y", *AMPERE)
    assert planned(answer) == {"model": "1.0", "six": "1.0"}
    assert answer["prefix"] == str(workspace.sandbox.folder / "envs" / "ocr")
    assert workspace.ok("update", "-n", "ocr", "-y")["changes"] == []


def test_plain_jax_beside_another_framework_means_the_gpu_build_where_flax_is_listed(workspace):
    workspace.torch("2.8.0")
    workspace.wheel("jax", "0.4.26")
    workspace.wheel("flax", "0.8", "jax")
    assert planned(plan(workspace, "torch\njax"))["jax"] == "0.4.26"
    assert "No GPU build of jax" in said(plan(workspace, "torch\njax\nflax"))
