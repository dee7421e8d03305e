"""What source packages are built with."""

import importlib.metadata


def add_setuptools(workspace, version="81.0", files=None):
    """The real one, under the version that the test needs."""
    real = importlib.metadata.distribution("setuptools")
    root = real.locate_file("")
    files_in = (file for name in ("setuptools", "_distutils_hack") for file in (root / name).rglob("*.*"))
    wanted = (file for file in files_in if file.is_file() and file.suffix != ".pyc")
    own = {str(file.relative_to(root)): file.read_bytes() for file in wanted}
    entries = real.read_text("entry_points.txt")
    own[f"setuptools-{version}.dist-info/entry_points.txt"] = entries
    workspace.index.add("setuptools", version, own | (files or {}))


def setup_py(name, code="", **keys):
    """A script for the module `name`. The values of `keys` are Python's text."""
    more = "".join(f", {key}={value}" for key, value in keys.items())
    call = f"setuptools.setup(name={name!r}, version='1', py_modules=[{name!r}]{more})"
    return f"import setuptools\n{code}\n{call}\n"


def commit(workspace, folder):
    """Make `folder` a repository, and return its URL as a requirement has it."""
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "-m", "One"]):
        workspace.sandbox.run(*git, *command, check=True)
    return f"git+{folder.as_uri()}"
