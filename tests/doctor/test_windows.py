"""Windows environments, examined from here; and the model of Windows' search, held to Wine's."""

import json

import pytest

from conda_gpuenv.prefix.wiring import wire
from support.fakes import FakeEnvironment, finding, put, troubles
from support.wine import Wine, dll

CUDA_11 = ("cublas64_11", "cufft64_10", "curand64_10", "cusolver64_11", "cusparse64_11")
ANSWER = "int answer(void) { return 1; }"
USER = "int answer(void); int use(void) { return answer(); }"


@pytest.fixture
def windows(tmp_path):
    fake_env = FakeEnvironment(put(tmp_path / "env", {"python.exe": ""}), conda=True)
    fake_env.site = fake_env.prefix / "Lib/site-packages"
    files = {
        "paddle/base/libpaddle.pyd": dll(ANSWER),
        "paddle/version/__init__.py": "cuda_version = '11.8'\ncudnn_version = '8.6.0'",
    }
    fake_env.conda("python", "3.10.0", {}).wheel("numpy", "1.26.4").wheel("setuptools", "70")
    fake_env.conda("cudatoolkit", "11.8.0", {f"Library/bin/{name}.dll": dll(ANSWER) for name in CUDA_11})
    return fake_env.wheel("paddlepaddle-gpu", "2.6.2", files)


def test_a_wheels_dlls_are_on_no_path_until_wired(windows):
    windows.wheel("nvidia-cudnn-cu11", "8.9.5.29", {"nvidia/cudnn/bin/cudnn64_8.dll": dll(ANSWER)})
    examination = windows.examine("RTX 3060", driver="536.25")
    assert troubles(examination) == ["library-missing"]
    assert "cannot load cudnn64_8.dll" in finding(examination, "library-missing")
    wire(windows.prefix)
    assert troubles(windows.examine("RTX 3060", driver="536.25")) == []


def test_condas_dlls_are_found_whatever_their_case_and_windows_has_its_own_drivers(windows):
    windows.conda("cudnn", "8.9.7", {"Library/bin/CUDNN64_8.dll": dll(ANSWER)})
    assert troubles(windows.examine("RTX 2060", driver="452.39")) == []
    assert troubles(windows.examine("RTX 2060", driver="451.82")) == ["driver-too-old"]


def test_a_copy_in_system32_comes_before_path(windows, monkeypatch, tmp_path):
    windows.conda("cudnn", "8.9.7", {"Library/bin/cudnn64_8.dll": dll(ANSWER)})
    copied = {f"System32/{name}64_8.dll": dll(ANSWER) for name in ("cudnn", "cudnn_ops_infer")}
    monkeypatch.setenv("SYSTEMROOT", str(put(tmp_path / "Windows", copied)))
    assert troubles(windows.examine()) == ["library-shadowed"]
    wire(windows.prefix)
    assert troubles(windows.examine()) == []


def test_cudnn_without_zlibwapi(windows):
    part = dll(USER, needs=(("zlibwapi.dll", ANSWER),))
    windows.conda(
        "cudnn",
        "8.6.0",
        {"Library/bin/cudnn64_8.dll": dll(ANSWER), "Library/bin/cudnn_cnn_infer64_8.dll": part},
    )
    assert "zlibwapi.dll" in finding(windows.examine(), "library-missing")


@pytest.mark.parametrize(("cudnn", "is_error"), [("9.5.1.17", False), ("9.1.1.17", True)])
def test_paddle_3_with_its_own_pins_which_have_no_nvrtc_and_an_older_cudnn(tmp_path, cudnn, is_error):
    fake_env = FakeEnvironment(put(tmp_path / "env", {"python.exe": ""}), conda=True)
    fake_env.site = fake_env.prefix / "Lib/site-packages"
    libraries = {"cublas": 12, "cufft": 11, "curand": 10, "cusolver": 11, "cusparse": 12, "cudnn": 9}
    for name, number in libraries.items():
        files = {f"nvidia/{name}/bin/{name}64_{number}.dll": dll(ANSWER)}
        fake_env.wheel(f"nvidia-{name}-cu12", cudnn if name == "cudnn" else f"{number}.0.1", files)
    files = {
        "paddle/base/libpaddle.pyd": dll(ANSWER),
        "paddle/version/__init__.py": "cuda_version = '12.6'\ncudnn_version = '9.9.0'",
    }
    fake_env.wheel("setuptools", "70").wheel(
        "paddlepaddle-gpu", "3.2.2", files, ["nvidia-cudnn-cu12==9.5.1.17"]
    )
    examination = fake_env.examine("RTX 4080", driver="596.49")
    assert troubles(examination) == ["library-mismatch"]
    assert "built with cuDNN 9.9" in finding(examination, "library-mismatch")
    assert (examination.findings[0].is_error, bool(examination.remedies)) == (is_error, is_error)


def test_a_batch_script_that_leaks(windows):
    windows.conda("cudnn", "8.9.7", {"Library/bin/cudnn64_8.dll": dll(ANSWER)})
    put(
        windows.prefix,
        {"etc/conda/activate.d/cuda.bat": '@echo off\r\n@set "Path=D:/my cuda/bin;%PATH%"\r\n'},
    )
    assert "cuda.bat:2 puts D:/my cuda/bin on PATH" in finding(windows.examine(), "path-leak")


# For each name, the folder that the model and Windows take it from, linked by a module and opened by name.
COMPARE = r"""
import ctypes, json, os, sys
from pathlib import Path
from conda_gpuenv.doctor.loading.loader import WindowsProcess

root, answers = Path(sys.argv[1]), {}
os.environ["PATH"] = f"{root / 'path'};{os.environ['PATH']}"
os.add_dll_directory(root / "added")
kernel32 = ctypes.WinDLL("kernel32")
kernel32.GetModuleHandleW.restype = ctypes.c_void_p

def real(load, name):
    try:
        load()
    except OSError:
        return None
    text = ctypes.create_unicode_buffer(999)
    kernel32.GetModuleFileNameW(ctypes.c_void_p(kernel32.GetModuleHandleW(name)), text, 999)
    return Path(text.value).parent.name.lower()

for module in sorted(root.glob("beside/*.pyd")):
    linked, opened = f"linked{module.stem}.dll", f"opened{module.stem}.dll"
    model = WindowsProcess(Path(sys.executable), [root / "path"], [root / "added"])
    model.open(opened, model.load(module))
    said = {r.name: r.answer and r.answer.path.parent.name.lower() for r in model.requests}
    answers[linked] = [said[linked], real(lambda: ctypes.CDLL(str(module)), linked)]
    answers[opened] = [said[opened], real(lambda: ctypes.CDLL(opened, winmode=0), opened)]
print(json.dumps(answers))
"""


@pytest.mark.wine
def test_the_model_finds_what_wine_finds(tmp_path):
    wine = Wine(tmp_path / "wine")
    places = {name: tmp_path / name for name in ("beside", "added", "path")}
    places["system32"] = tmp_path / "wine/drive_c/windows/system32"
    order = ["beside", "added", "system32", "path"]
    try:
        for number, folders in enumerate([order[start:] for start in range(4)] + [["added"], ["beside"]]):
            module = dll(USER, needs=((f"linked{number}.dll", ANSWER),))
            put(places["beside"], {f"{number}.pyd": module})
            for folder in folders:
                put(places[folder], {f"{kind}{number}.dll": dll(ANSWER) for kind in ("linked", "opened")})
        answers = json.loads(wine.run(wine.python, "-c", COMPARE, tmp_path))
    finally:
        wine.stop()
    assert {name: model for name, (model, _) in answers.items()} == {
        name: real for name, (_, real) in answers.items()
    }
    assert {real for _, real in answers.values()} == {*order, None}
