"""The lock file: a plan for each target, with each package written once. docs/teams.md describes it."""

from conda_gpuenv.lockfile.files import is_lock, lock_text, parse_lock, read_lock
from conda_gpuenv.lockfile.fingerprints import fingerprint, released_fingerprints
from conda_gpuenv.lockfile.model import Lock, make_lock

__all__ = ["Lock", "fingerprint", "is_lock", "lock_text", "make_lock", "released_fingerprints"]
__all__ += ["parse_lock", "read_lock"]
