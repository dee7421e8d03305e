"""Wheels that hold only metadata. They show uv what is already decided, so that it resolves around it."""

from __future__ import annotations

import hashlib
import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

from conda_gpuenv.storage import cache_dir, write_atomically


@dataclass(frozen=True)
class Stub:
    name: str
    version: str
    requirements: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()

    def write(self, scratch: Path) -> Path:
        """At a lasting path where possible: uv adds an entry to its own cache for each path."""
        stem = f"{self.name.replace('-', '_')}-{self.version}"
        content, filename = self._archive(f"{stem}.dist-info"), f"{stem}-py3-none-any.whl"
        path = cache_dir().absolute() / "stubs" / hashlib.sha256(content).hexdigest()[:16] / filename
        try:
            if not path.is_file() or path.read_bytes() != content:
                write_atomically(path, content)
        except OSError:
            write_atomically(path := scratch / filename, content)
        return path

    def _archive(self, folder: str) -> bytes:
        lines = ["Metadata-Version: 2.1", f"Name: {self.name}", f"Version: {self.version}"]
        lines += [f"Requires-Dist: {line}" for line in self.requirements]
        lines += [f"Provides-Extra: {extra}" for extra in self.extras]
        files = {"METADATA": "\n".join(lines) + "\n", "WHEEL": "Wheel-Version: 1.0\n"}
        files["RECORD"] = "".join(f"{folder}/{name},,\n" for name in (*files, "RECORD"))
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w") as wheel:
            for name, text in files.items():
                wheel.writestr(zipfile.ZipInfo(f"{folder}/{name}"), text)  # undated, so the bytes repeat
        return stream.getvalue()
