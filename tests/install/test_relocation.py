"""A large binary gets the environment's path as from conda, in little memory."""

import shutil
import tracemalloc

from conda.core import portability
from conda.models.enums import FileMode

from conda_gpuenv.install.link.relocation import update_prefix

PLACEHOLDER = "/opt/" + "placehold_" * 20
MEGABYTE = 1 << 20


def test_the_result_is_condas_own_also_where_a_path_spans_two_pieces(tmp_path):
    ours, condas = tmp_path / "ours.so", tmp_path / "condas.so"
    rpath = f"{PLACEHOLDER}/lib:{PLACEHOLDER}/targets\0".encode()
    with ours.open("wb") as file:
        for offset in (0, 16 * MEGABYTE - 100, 32 * MEGABYTE - len(rpath) + 4):
            file.seek(offset)
            file.write(rpath)
        file.write(b"x" * 17 * MEGABYTE + rpath)  # more than a piece with no gap in it
        file.seek(200 * MEGABYTE)
        file.write(rpath)
    shutil.copy(ours, condas)
    portability.update_prefix(str(condas), "/env", PLACEHOLDER, FileMode.binary, subdir="linux-64")

    tracemalloc.start()
    update_prefix(str(ours), "/env", PLACEHOLDER, FileMode.binary, subdir="linux-64")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    result = ours.read_bytes()
    assert result.count(b"/env/lib:/env/targets\0") == 5
    is_the_same = result == condas.read_bytes()  # pytest would take minutes to show a difference
    assert is_the_same
    assert peak < 200 * MEGABYTE
