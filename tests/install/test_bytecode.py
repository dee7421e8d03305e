"""What the check of one environment has compiled serves the next, for the very same source file alone."""

import os
import shutil

import pytest

from conda_gpuenv.install.wheel_cache import wheel_folder


@pytest.fixture
def importing(harness):
    def check(prefix):
        code = "import sys; sys.dont_write_bytecode = False; import tool"
        harness.sandbox.run(prefix / "bin/python", "-c", code, check=True)
        return []

    return check


def compiled(harness):
    return [path.name.partition(".")[0] for path in harness.site.glob("tool/__pycache__/*")]


def test_the_next_environment_has_the_bytecode_and_python_takes_it(harness, importing):
    plan = harness.plan(harness.wheel("tool", files={"tool/__init__.py": "", "tool/unused.py": ""}))
    harness.create(plan, check=importing)
    shutil.rmtree(harness.prefix)
    harness.create(plan)
    assert compiled(harness) == ["__init__"]
    importing(harness.prefix)
    assert next(harness.site.glob("tool/__pycache__/*")).stat().st_nlink == 2  # it was not written again


def test_damaged_bytecode_is_left_out(harness, importing):
    plan = harness.plan(harness.wheel("tool"))
    harness.create(plan, check=importing)
    shutil.rmtree(harness.prefix)
    (kept,) = wheel_folder().glob("*/bytecode/*")
    kept.write_bytes(kept.read_bytes()[:20])
    harness.create(plan)
    assert harness.output("import tool; print(tool.VERSION)") == "1"


def test_a_wheel_never_gets_the_bytecode_of_one_that_overwrote_it(harness, importing):
    first, last = (harness.wheel(name, files={"tool/__init__.py": f"NAME = {name!r}"}) for name in "ab")
    for wheel in (first, last):  # Python compares only the size and the second
        harness.create(harness.plan(wheel))
        os.utime(harness.site / "tool/__init__.py", (9, 9))
        shutil.rmtree(harness.prefix)
    harness.create(harness.plan(first, last), check=importing)
    shutil.rmtree(harness.prefix)
    harness.create(harness.plan(first))
    assert harness.output("import tool; print(tool.NAME)") == "a"
