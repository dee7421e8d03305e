"""Editing a spec keeps all that is not edited, and a spec's copy means what the spec meant."""

import codecs
from dataclasses import replace
from pathlib import Path

import pytest

from conda_gpuenv.project.loading import load_spec
from conda_gpuenv.spec.copying import copy_text
from conda_gpuenv.spec.editors.toml_spec import SpecEditor
from conda_gpuenv.spec.entries import Entry, entries_of, parse_package
from conda_gpuenv.spec.merging import COMPONENTS, CONDA, FRAMEWORKS, PIP, PYTHON

ROOT = Path(__file__).parents[2]
BEFORE = """\
# 模型 for the lab
python = 3.10   # not 3.1

[frameworks]
PyTorch = '2.6'  # the cluster's

[dependencies]
pip = [
\t# text
\t"rich",  # tables
\t"six",
]

# The end.
"""
AFTER = BEFORE.replace("'2.6'", "'2.8'").replace('"six"', '"tqdm>=4"')
LAYOUTS = [
    "",
    "# only a comment",
    'frameworks = "torch"\ncuda = 12\ndependencies.pip = "six"\n',
    'frameworks = ["torch>=2"]\ndependencies = { pip = ["six"] }\n[cuda]\nversion = "12"\n',
    'frameworks.torch.version = "2"\ndependencies.pip = ["six"]\nframeworks.torch.source = "conda"\n',
    '[FRAMEWORKS]\npytorch = { Version = 2.6 }\n[Dependencies]\nPIP = ["six"]\n[variables]\nA = "b"',
    '[frameworks.torch]\nsource = "conda"\n[targets.a]\ngpus = "8.6"\n[frameworks.cupy]\n[dependencies]\n',
    'name = "a"\nframeworks.torch = "*"\n\n[targets.a]\ngpus = "8.6"\n',
    'dependencies.pip = ["six"]\ncuda.version = "12"\n[variables]\nA = "b"\n',
]


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("gbk"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("utf-32"),
        lambda text: text.replace("\n", "\r").encode() + b"\x1a",
        lambda text: text.replace("\n", "\r\n", 3).rstrip().encode(),
    ],
)
def test_every_other_byte_survives(save):
    editor = SpecEditor(save(BEFORE), "spec.toml")
    assert editor.content() == save(BEFORE)
    python, torch, _, six = editor.entries()
    assert python.value == "3.10"
    editor.change(torch, torch.with_version("2.8"))
    editor.remove(six)
    editor.add(Entry.item(PIP, "tqdm>=4"))
    assert editor.content() == save(AFTER)


@pytest.mark.parametrize("source", ["", "pypi"])
@pytest.mark.parametrize("text", LAYOUTS)
def test_any_layout_takes_each_kind_of_entry_and_gives_it_up_again(tmp_path, text, source):
    def load(content):
        (tmp_path / "spec.toml").write_bytes(content)
        return load_spec(tmp_path / "spec.toml")

    added = [Entry(PYTHON, "python", "3.11"), Entry(FRAMEWORKS, "jax", ">=0.6", source)]
    added += [
        Entry.item(COMPONENTS, "nvcc"),
        Entry.item(CONDA, "pandas"),
        Entry.item(PIP, "a; os_name == 'nt'"),
    ]
    editor, before = SpecEditor(text.encode(), "spec.toml"), load(text.encode())
    for entry in added:
        editor.add(entry)
    for torch in [entry for entry in editor.entries() if entry.name == "torch"]:
        editor.change(torch, replace(torch, value="2.8", source=source))
    after = load(editor.content())
    assert set(map(str, entries_of(after))) == {
        *map(str, added),
        *("torch==2.8.*" if entry.name == "torch" else str(entry) for entry in entries_of(before)),
    }
    assert after.frameworks["jax"].source == (source or "any")
    assert (after.targets, after.variables, after.name) == (before.targets, before.variables, before.name)
    assert after.cuda.version == (before.cuda.version if before.cuda else "")
    editor = SpecEditor(editor.content(), "spec.toml")
    for entry in editor.entries():
        editor.remove(entry)
    assert list(entries_of(load(editor.content()))) == []


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("numpy", (), ""),
        ("numpy 1.26", (), "1.26"),
        ("numpy >= 1.26, <2", (), ">=1.26,<2"),
        ("numpy=1.26=py312_0", CONDA, "numpy=1.26=py312_0"),
        ("bioconda::samtools", CONDA, "bioconda::samtools"),
        ("rich[jupyter]>=13", PIP, "rich[jupyter]>=13"),
        ("six>=1; os_name == 'nt'", PIP, "six>=1; os_name == 'nt'"),
        ("app-1.0-py3-none-any.whl", PIP, "app-1.0-py3-none-any.whl"),
        ("-e .", PIP, "-e ."),
    ],
)
def test_a_package_is_read_as_conda_or_pip_would(text, key, value):
    entry = parse_package(text, pip=False)
    assert (entry.key, entry.value) == (key, value)


def test_a_new_version_keeps_the_channel_the_extras_and_the_marker():
    assert Entry.item(CONDA, "team::a=1=h0").with_version("2").value == "team::a=2"
    changed = Entry.item(PIP, 'a[b]<2; os_name == "nt"').with_version("2")
    assert changed.value == 'a[b]==2.*; os_name == "nt"'


@pytest.mark.parametrize(
    "file",
    [
        *sorted(ROOT.glob("recipes/*.toml")),
        *sorted(ROOT.glob("examples/*.toml")),
        ROOT / "tests/formats/format-1-full.toml",
    ],
    ids=lambda file: file.name,
)
def test_a_copy_means_the_same(tmp_path, file):
    spec = load_spec(file)
    (tmp_path / "copy.toml").write_text(copy_text(spec), encoding="utf-8")
    copy = load_spec(tmp_path / "copy.toml")
    for field in ("name", "python", "frameworks", "cuda", "conda", "sources", "variables", "targets"):
        assert getattr(copy, field) == getattr(spec, field)
    assert len(copy.pip) == len(spec.pip)
