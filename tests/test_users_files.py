import os
import tempfile
from pathlib import Path

import pytest

from conda_gpuenv.storage import write_users_file


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can play two users")
def test_a_colleagues_file_stays_theirs_though_we_cannot_give_one_away():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        file = Path(folder, "spec.toml")
        file.write_text("old")
        file.chmod(0o666)
        os.chown(file, 1234, 1234)
        os.seteuid(65534)
        try:
            write_users_file(file, "new")
        finally:
            os.seteuid(0)
        assert (file.read_text(), file.stat().st_uid, file.stat().st_gid) == ("new", 1234, 1234)
