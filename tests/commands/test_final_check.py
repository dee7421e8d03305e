"""The check that ends `create` and `update`, with a stand-in driver that only LD_LIBRARY_PATH leads to."""

import pytest

from conda_gpuenv.doctor.run.blame import blames_environment
from support import fakes
from support.fakes import put
from support.gpus import GTX_1060, PADDLE, RTX_3060, driver_files, stub_files
from support.packages import LINUX_WHEEL
from support.sandbox import codes
from support.workspace import said

SPEC = 'frameworks.paddle = "*"\n'
ZEROS = "def result(step, values): return [0] * len(values)"
BUSY = "OSError: (External) CUDA error(46), CUDA-capable device(s) is/are busy or unavailable."
NO_KERNEL = "OSError: (External) CUDA error(209), no kernel image is available for execution on the device."
HIDDEN = """
if not os.environ["CUDA_VISIBLE_DEVICES"]:
    print("You are using GPU version Paddle, but your CUDA device is not set properly.", file=sys.stderr)
    place = "Place(cpu)"
"""


def failing(message):
    return f"def result(step, values): sys.exit({message!r} + '\\n  at frame' * 40)"


@pytest.fixture
def create(workspace, configure):
    """create(fault, *flags) installs a Paddle with that fault, for the machine that the driver shows."""
    configure(LD_LIBRARY_PATH=str(put(workspace.sandbox.folder / "driver", driver_files())))
    workspace.cuda_11()

    def run(fault, *flags, command="create", version="2.6.2"):
        files = fakes.paddle(code=PADDLE.format(fault=fault))
        workspace.index.add("paddlepaddle-gpu", version, files, tag=LINUX_WHEEL, requires=["numpy"])
        return workspace.run(command, "-f", workspace.spec(SPEC), "-p", workspace.prefix, "-y", *flags)

    return run


@pytest.mark.parametrize(
    ("fault", "shown"),
    [
        (failing(BUSY), [BUSY, "exclusive mode"]),
        (HIDDEN, ["device is not set properly", "unset CUDA_VISIBLE_DEVICES"]),
        ("os.kill(os.getpid(), 9)", ["crashed (Killed) in the import"]),
        ("print('Compiling', flush=True); time.sleep(600)", ["hung in the import", "--timeout 900"]),
    ],
    ids=["exclusive", "hidden", "killed", "slow"],
)
def test_a_failure_that_proves_nothing_warns_and_keeps_it(
    workspace, create, configure, monkeypatch, fault, shown
):
    configure(CUDA_VISIBLE_DEVICES="" if fault is HIDDEN else "0")
    if "sleep" in fault:
        monkeypatch.setattr("conda_gpuenv.doctor.examine.TIME_LIMIT_SECONDS", 1)
    answer = create(fault)
    assert (codes(answer), codes(answer, "warning")) == ([], ["run-failed"])
    assert all(words in said(answer) for words in shown)
    assert (workspace.prefix / "bin/python").exists()


@pytest.mark.parametrize(
    ("fault", "shown"),
    [(ZEROS, "zeros"), (failing(NO_KERNEL), NO_KERNEL), ("import astor", "No module named 'astor'")],
    ids=["zeros", "kernels", "import"],
)
def test_proof_undoes_it(workspace, create, fault, shown):
    answer = create(fault)
    assert codes(answer) == ["run-failed"]
    assert shown in said(answer) and "--no-check" in said(answer)
    assert not workspace.prefix.exists()


def test_no_check_keeps_whatever_create_and_update_make(workspace, create):
    assert "was not checked" in said(create(ZEROS, "--no-check", version="2.6.1"))
    assert codes(create(ZEROS, "--upgrade", command="update")) == ["run-failed"]
    assert create(ZEROS, "--upgrade", "--no-check", command="update")["success"]
    assert workspace.output("import importlib.metadata as m; print(m.version('paddlepaddle-gpu'))") == "2.6.2"


def test_the_driver_is_kept_without_its_neighbours_or_a_stub(workspace, create, configure):
    folder = workspace.sandbox.folder
    put(folder / "driver", fakes.plain_libraries(".", ["libnvjpeg.so.11"]))
    configure(LD_LIBRARY_PATH=f"{put(folder / 'copied', stub_files())}:{folder / 'driver'}")
    fault = """
import ctypes
assert ctypes.CDLL("libcuda.so.1").cuInit(0) == ctypes.CDLL("libcuda.so").cuInit(0) == 0
try:
    ctypes.CDLL("libnvjpeg.so.11")
except OSError:
    pass
else:
    sys.exit("a stranger came in")
"""
    answer = create(fault)
    assert codes(answer) + codes(answer, "warning") == []
    assert "correctly on Place(gpu:0)" in said(answer)


def test_only_the_targets_cards_are_tried(workspace, create):
    put(workspace.sandbox.folder / "driver", driver_files(f"{GTX_1060}, {RTX_3060}"))
    answer = create(f"if os.environ['CUDA_VISIBLE_DEVICES'] != '1':\n  {ZEROS}", "--gpu", "RTX 3060")
    assert answer["success"] and "With GPU 1, NVIDIA GeForce RTX 3060" in said(answer)


def test_a_driver_here_that_is_too_old_proves_nothing_about_the_target(workspace, create):
    put(workspace.sandbox.folder / "driver", driver_files(version="418.226.00"))
    answer = create(ZEROS, "--gpu", "RTX 3060", "--driver", "580")
    assert answer["success"] and "Nothing was run on a GPU" in said(answer)


PADDLE_LACKS = "The third-party dynamic library ({}) that Paddle depends on is not configured correctly."
NO_TENSORRT = (
    "Could not load dynamic library 'libnvinfer.so.7'; dlerror: libnvinfer.so.7: cannot open shared object"
)


@pytest.mark.parametrize(
    ("output", "is_proof"),
    [
        ("RuntimeError: CUDA error: out of memory", False),
        ("cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 512 bytes", False),
        ("RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR", False),
        (f"{NO_TENSORRT}\nfailed call to cuInit: CUDA_ERROR_UNKNOWN: unknown error", False),
        ("ImportError: libcuda.so.1: cannot open shared object file: No such file or directory", False),
        ("ImportError: libtorch_cuda.so: failed to map segment from shared object", False),
        ("ImportError: DLL load failed: The paging file is too small for this operation to complete.", False),
        ("PermissionError: [Errno 13] Permission denied: '/.cache'", False),
        (PADDLE_LACKS.format("libcuda.so"), False),
        (PADDLE_LACKS.format("libcudnn.so"), True),
        ("with error: libcublasLt.so.13: cannot open shared object file: No such file or directory", True),
        ("ImportError: libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1", True),
        ("ValueError: numpy.dtype size changed, may indicate binary incompatibility.", True),
    ],
)
def test_what_the_frameworks_print(output, is_proof):
    assert blames_environment(output, import_raised=True) == is_proof
