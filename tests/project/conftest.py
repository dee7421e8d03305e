import os
import subprocess

import pytest


class Project:
    """A folder laid out as public repositories are."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, files):
        for name, content in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return self.folder

    def git(self, *arguments, day="2024-01-01"):
        dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{day}T12:00:00Z")
        settings = ["-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "protocol.file.allow=always"]
        command = ["git", *settings, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.folder, env=os.environ | dates, check=True, capture_output=True
        )
        return done.stdout.decode().strip()

    def commit(self, files, day="2024-01-01"):
        self.write(files)
        self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-qm", "work", day=day)
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "lab")


@pytest.fixture
def upstream(tmp_path):
    return Project(tmp_path / "upstream")
