"""conda's own transaction, on packages that are already fetched."""

from __future__ import annotations

import gc
import logging
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from conda import ACTIVE_SUBPROCESSES
from conda.core import link
from conda.core.prefix_data import PrefixData
from conda.exceptions import CondaError, CondaMultiError
from conda.models.match_spec import MatchSpec
from conda.models.prefix_graph import PrefixGraph
from conda.models.records import PackageCacheRecord, PackageRecord

from conda_gpuenv.credentials import redact
from conda_gpuenv.install.fetch.conda_cache import cached_record, planned_record
from conda_gpuenv.install.link.conda_patches import patched_conda
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.plan import CondaPackage
from conda_gpuenv.settings import overriding


def _stop_scripts() -> None:
    """Kill link scripts that outlived an interrupt: they would write into the prefix after the undo."""
    for process in list(ACTIVE_SUBPROCESSES):
        process.kill()
        process.wait()


@contextmanager
def _transaction_settings() -> Iterator[None]:
    # Its advice on pip is for environments whose pip packages nobody has planned.
    advice = logging.getLogger("conda.conda_pypi.main")
    was_disabled, advice.disabled = advice.disabled, True
    arguments, sys.argv = sys.argv, list(map(redact, sys.argv))  # conda writes them into the history
    gc.disable()  # several objects are made for each file, and none is garbage before the end
    try:
        # The journal undoes a failure, and only a finished environment is registered.
        with overriding(rollback_enabled=False, register_envs=False):
            yield
    finally:
        _stop_scripts()
        gc.enable()
        sys.argv = arguments
        advice.disabled = was_disabled


def _reason(error: BaseException) -> str:
    # A group's first member is the cause; conda adds whole actions after it.
    return _reason(next(iter(error.errors))) if isinstance(error, CondaMultiError) else str(error).strip()


def _cache_entry(package: CondaPackage, folder: Path) -> Any:
    return PackageCacheRecord(
        **planned_record(package, cached_record(folder)),
        extracted_package_dir=str(folder),
        package_tarball_full_path=str(folder.with_name(package.filename)),
    )


def transact(
    prefix: Path,
    packages: Sequence[CondaPackage],
    folders: Mapping[str, Path],
    *,
    unlink: Collection[str] = (),
    requested: Sequence[str] = (),
    dropped: Sequence[str] = (),
) -> None:
    """Unlink by name, link `packages` from their `folders`, and note the specs in conda's history."""
    entries = {package.name: _cache_entry(package, folders[package.name]) for package in packages}
    try:
        installed = PrefixData(prefix).reload()
        setup = link.PrefixSetup(
            target_prefix=str(prefix),
            unlink_precs=tuple(PrefixGraph(installed.get(name) for name in unlink).graph)[::-1],
            # Post-link scripts run in the order of their dependencies.
            link_precs=tuple(PrefixGraph(map(PackageRecord.from_objects, entries.values())).graph),
            remove_specs=tuple(map(MatchSpec, dropped)),
            update_specs=tuple(map(MatchSpec, requested)),
            neutered_specs=(),
        )
        with patched_conda(entries), _transaction_settings():
            transaction = link.UnlinkLinkTransaction(setup)
            transaction._pfe = SimpleNamespace(_executed=True)  # its own fetch has nothing left to do
            transaction.prepare()
            # Python compiles what it imports. The records still list the files, so removal takes them.
            transaction.prefix_action_groups[str(prefix)].compile_action_groups.clear()
            transaction.execute()
    except CondaError as error:
        message = f"conda could not install into {prefix}: {_reason(error)}"
        raise Refusal.of(Code.INSTALL_FAILED, message) from error
