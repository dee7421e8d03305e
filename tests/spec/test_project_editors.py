"""Other tools' files are edited in place, and only the lines that must change do."""

from pathlib import Path

import pytest

from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.spec.editors.environment_yml import EnvironmentEditor
from conda_gpuenv.spec.editors.pyproject_toml import PyprojectEditor
from conda_gpuenv.spec.editors.requirements_txt import RequirementsEditor
from conda_gpuenv.spec.entries import Entry
from conda_gpuenv.spec.merging import COMPONENTS, CONDA, FRAMEWORKS, PIP

KEYS = {"pip": PIP, "conda": CONDA, "cuda": COMPONENTS}


def edited(kind, text, *steps, encoding="utf-8", **part):
    """A step is "+KEY TEXT", "-NAME" or "~NAME RANGE"."""
    editor = kind(text.encode(encoding), Path("pyproject.toml"), **part)
    for step in steps:
        word, _, rest = step[1:].partition(" ")
        if step[0] == "+":
            editor.add(
                editor.native(Entry.item(KEYS[word], rest) if rest else Entry(FRAMEWORKS, word, "2.6"))
            )
            continue
        (old,) = [entry for entry in editor.entries() if entry.name == word]
        editor.remove(old) if step[0] == "-" else editor.change(old, old.with_version(rest))
    return editor.content().decode(encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "shift_jis"])
def test_requirements(encoding):
    text = "-i https://x/#y\r\naa==1  # 表\r\n  bb>=1 ; os_name=='nt' # why\r\ncc \\\r\n  <3\r\n-e ./lib"
    result = edited(RequirementsEditor, text, "~aa >=2", "-cc", "+pip dd", "+paddle", encoding=encoding)
    assert (
        result
        == text.replace("==1", ">=2").replace("cc \\\r\n  <3\r\n", "") + "\r\ndd\r\npaddlepaddle-gpu==2.6.*"
    )


def test_a_hashed_file_only_loses_lines_and_none_takes_a_conda_package():
    text = "aa==1 \\\n  --hash=sha256:ab\nbb==1 --hash=sha256:cd\n"
    assert edited(RequirementsEditor, text, "-aa") == "bb==1 --hash=sha256:cd\n"
    for step, cause in (("+pip cc", "a hash on every line"), ("+conda ffmpeg", "only pip's packages")):
        with pytest.raises(Refusal, match=cause):
            edited(RequirementsEditor, text, step)


@pytest.mark.parametrize(
    ("text", "steps", "result"),
    [
        (
            "dependencies:\n  - aa=1  # why\n  - pip\n  - pip:\n      - 'bb'\n\n# end\nname: x\n",
            ["~aa 2", "+conda cc>=1", "+pip dd; os_name == 'nt'", "~bb <2"],
            "dependencies:\n  - aa=2  # why\n  - pip\n  - cc>=1\n  - pip:\n      - 'bb<2'\n"
            "      - \"dd; os_name == 'nt'\"\n\n# end\nname: x\n",
        ),
        ("dependencies:\n- aa\n# end", ["+pip bb"], "dependencies:\n- aa\n- pip\n- pip:\n    - bb\n# end"),
        ("dependencies:\n- aa\n- pip:\n  - bb # why\n- cc\n", ["-bb"], "dependencies:\n- aa\n- cc\n"),
        (
            "dependencies:\n- pip\n- pip:\nname: x\n",
            ["+pip bb"],
            "dependencies:\n- pip\n- pip:\n    - bb\nname: x\n",
        ),
        (
            "dependencies: [aa, bb, cc] # why\n",
            ["-aa", "-cc", "+conda d>1,<2"],
            'dependencies: [bb, "d>1,<2"] # why\n',
        ),
        ("dependencies: []\n", ["+pip aa"], "dependencies: [pip, {pip: [aa]}]\n"),
        ("dependencies:\nname: x\n", ["+conda aa"], "dependencies:\n  - aa\nname: x\n"),
        ("name: x # 表\r\n", ["+conda aa"], "name: x # 表\r\ndependencies:\r\n  - aa\r\n"),
        (
            "gpuenv:\n  python: 3.12\n",
            ["+cuda nvcc"],
            "gpuenv:\n  python: 3.12\n  cuda:\n    components:\n      - nvcc\n",
        ),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_environment_yml(text, steps, result, encoding):
    assert edited(EnvironmentEditor, text, *steps, encoding=encoding) == result


PROJECT = '[project]\nname = "p"\ndependencies = [\n    "aa>=1",  # why\n    \'bb\',\n]\n\n[tool.x]\n'


def test_pyproject():
    result = edited(PyprojectEditor, PROJECT, "~bb <2", "+pip cc", "+torch")
    assert result == PROJECT.replace("'bb',", '\'bb<2\',\n    "cc",\n    "torch==2.6.*",')
    assert edited(PyprojectEditor, result, "-cc", "-torch", "~bb *") == PROJECT
    ours = edited(PyprojectEditor, PROJECT, "+conda ffmpeg", "+pip -e ./lib")
    assert ours == PROJECT + '\n[tool.gpuenv.dependencies]\nconda = ["ffmpeg"]\npip = ["-e ./lib"]\n'
    assert (
        edited(PyprojectEditor, PROJECT, "+pip aa", group="dev")
        == PROJECT + '\n[dependency-groups]\ndev = ["aa"]\n'
    )
    assert '[project.optional-dependencies]\ntrain = ["aa"]\n' in edited(
        PyprojectEditor, PROJECT, "+pip aa", extra="train"
    )
    with pytest.raises(Refusal, match="another file"):
        edited(PyprojectEditor, '[project]\nname = "p"\ndynamic = ["dependencies"]\n', "+pip aa")


def test_poetry():
    text = '[tool.poetry.dependencies]\npython = "3"\naa = "^1" # why\nbb = {version = "1", extras = ["x"]}\n'
    result = edited(PyprojectEditor, text, "~aa >=2", "~bb <3", "+pip cc", "+pip dd @ git+https://x/y@v1")
    assert (
        result
        == text.replace('"^1"', '">=2"').replace('"1"', '"<3"')
        + 'cc = "*"\ndd = {git = "https://x/y", rev = "v1"}\n'
    )
    assert edited(PyprojectEditor, text, "+pip cc", group="dev").endswith(
        '[tool.poetry.group.dev.dependencies]\ncc = "*"\n'
    )
