"""A part that the package's import does without never refuses the package."""

import pytest

from conda_gpuenv.catalog.environment_rules import judge_package
from conda_gpuenv.models.build import Build
from conda_gpuenv.scan.measurement import scan_package
from support.compilers import nvcc_library
from support.fakes import machine
from support.native import shared_library
from support.packages import Channel, make_wheel
from support.workspace import AMPERE, names

TORCH = Build("torch", "2.9.0", "pypi", "linux-64", "12.8")
CALLS = "void _ZN3c103oldEv(void); void run(void) { _ZN3c103oldEv(); }"
NEWER = shared_library("_C.so", cubins=("90",))
SERVING = shared_library("core.so", cubins=("80",))
TORCH_OPS = shared_library("ops.so", CALLS, cubins=("70", "80"), needs=("libc10.so", "libcudart.so.11.0"))


def severities(path, source="pypi"):
    build = scan_package("quux", "1.0", source, "linux-64", path)
    findings = judge_package(build, machine("8.6", driver="580"), "12.8", None, [TORCH], build.symbols)
    return {finding.severity.value for finding in findings}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("from . import _C", "error"),
        ("from quux._C import add", "error"),
        ("import quux.inner", "error"),
        ("try:\n import quux._C\nexcept ImportError as e:\n raise RuntimeError from e", "error"),
        ("def load():\n ctypes.CDLL(here + '/_C.so')\nload()", "error"),
        ("for f in here.glob('_C*.so'):\n torch.ops.load_library(f)", "error"),
        ("", "warning"),  # only quux.inner loads it
        ("try:\n from . import _C\nexcept ImportError:\n _C = None", "warning"),
        ("with suppress(OSError):\n import quux.inner", "warning"),
        ("if has_gpu():\n from . import inner", "warning"),
        ("def fast():\n from . import _C", "warning"),
        ("files = here.glob('_C*.so')\ntry:\n CDLL(files[0])\nexcept OSError:\n pass", "warning"),
        ("print 'Python 2'", "warning"),
    ],
)
@pytest.mark.parametrize("source", ["pypi", "conda"])
def test_a_library_decides_if_the_import_is_sure_to_load_it(tmp_path, code, expected, source):
    files = {"quux/__init__.py": code, "quux/inner.py": "from . import _C", "quux/_C.so": NEWER}
    path = make_wheel(tmp_path, "quux", "1.0", files)
    if source == "conda":
        files = {f"lib/python3.12/site-packages/{name}": content for name, content in files.items()}
        path = Channel(tmp_path / "channel").add("quux", "1.0", files)
    assert severities(path, source) == {expected}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        # Several modules load it, though the top one does not.
        (
            {"quux/a.py": "from quux import _C", "quux/b.py": "from . import _C", "quux/_C.so": NEWER},
            {"error"},
        ),
        ({"quux/_C.so": NEWER}, {"error"}),
        ({"quux/paths.py": "NAME = 'libquux.so'", "quux/lib/libquux.so": NEWER}, {"error"}),
        ({"quux/_C.so": shared_library("_C.so", cubins=("90a",))}, {"warning"}),
        (
            {"quux/__init__.py": "import quux._C", "quux/_C.so": shared_library("_C.so", cubins=("90a",))},
            {"error"},
        ),
        # The optional library reaches an older card, and would have been taken for the core.
        ({"quux/__init__.py": "import quux.core", "quux/core.so": SERVING, "quux/ops.so": TORCH_OPS}, set()),
        ({"quux/__init__.py": "import quux._C", "quux/_C.so": NEWER, "quux/other.so": SERVING}, {"error"}),
        (
            {
                "quux/__init__.py": "import quux.bind",
                "quux/bind.so": shared_library("bind.so", needs=("libcore.so",)),
                "quux.libs/libcore.so": NEWER,
            },
            {"error"},
        ),
    ],
)
def test_which_libraries_decide(tmp_path, files, expected):
    assert severities(make_wheel(tmp_path, "quux", "1.0", {"quux/__init__.py": ""} | files)) == expected


def test_optional_operators_for_an_old_torch_move_neither_torch_nor_the_package(workspace):
    workspace.torch("2.9.0", exports="void _ZN3c103oldEv(void) {}")
    workspace.torch("2.10.0", exports="void _ZN3c103newEv(void) {}")
    files = {
        "quux/__init__.py": "",
        "quux/ml/__init__.py": "load_library('ops.so')",
        "quux/ops.so": TORCH_OPS,
    }
    workspace.index.add("quux", "1.0", files)
    spec = workspace.spec('frameworks.torch = "*"\ndependencies.pip = ["quux"]')
    answer = workspace.ok("create", "-f", spec, "-p", workspace.prefix, "-y", *AMPERE)
    assert names(answer["plans"][0])["torch"] == "2.10.0"
    assert "extension-mismatch" in [finding["code"] for finding in answer["findings"]]


@pytest.mark.parametrize("kind", ["cubin", "fatbin"])
@pytest.mark.parametrize(("target", "expected"), [("80", set()), ("90", {"warning"})])
def test_loose_kernels_are_judged(tmp_path, kind, target, expected):
    files = {
        f"quux/fill.{kind}": nvcc_library(f"-{kind}", f"-gencode=arch=compute_{target},code=sm_{target}")
    }
    assert severities(make_wheel(tmp_path, "quux", "1.0", files | {"quux/other.cubin": "text"})) == expected
