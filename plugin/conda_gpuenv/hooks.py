"""conda's entry point. Every conda command imports this, so it imports nothing heavy."""

from __future__ import annotations

import atexit
import gc
import os
from collections.abc import Iterator, Sequence
from typing import Any

from conda.plugins import hookimpl, types


def _run(arguments: Sequence[str]) -> int:
    gc.set_threshold(50_000)  # at the default, collections take a tenth of a plan's time and free little
    atexit.register(gc.freeze)  # Python's last collections take as long again, in a process that is ending
    from conda_gpuenv.cli import main

    return main(arguments)


@hookimpl
def conda_subcommands() -> Iterator[Any]:
    # No configure_parser: conda would call it on every command.
    yield types.CondaSubcommand(
        name="gpuenv", summary="Build, check and repair GPU environments.", action=_run
    )


def _health_check(prefix: str, verbose: bool) -> None:
    from conda_gpuenv.cli.doctor import health_check

    health_check(prefix, verbose)


def _health_fix(prefix: str, args: Any, confirm: Any) -> int:
    from conda_gpuenv.cli.doctor import health_fix

    return health_fix(prefix, confirm)


@hookimpl
def conda_health_checks() -> Iterator[Any]:
    fixing = {
        "fixer": _health_fix,
        "summary": "Check that GPU frameworks suit the card and load the environment's own libraries",
        "fix": "Wire the environment, install missing libraries and restore overwritten files",
    }
    # conda 25.7 has no `doctor --fix`.
    supported = hasattr(types.CondaHealthCheck, "fixer")
    yield types.CondaHealthCheck(name="gpuenv", action=_health_check, **(fixing if supported else {}))


# The plan for the environment file that conda's present command was given, if the file is ours.
_jobs: list[Any] = []


def _is_ours(file: str) -> bool:
    try:
        from conda_gpuenv.spec.claiming import is_ours

        return is_ours(file)
    except Exception:  # whatever is wrong with the file or with us, conda must get to read it
        return False


def _claim_environment_file(command: str) -> None:
    """If conda's command was given a file of ours, plan it, and select our reader for this command alone."""
    from conda.base.context import context

    given = context._argparse_args.get("file") or []
    given = [given] if isinstance(given, str) else given
    files = [os.path.expandvars(os.path.expanduser(file)) for file in given]
    if not files or context.environment_specifier not in (None, "gpuenv"):
        return
    if context.environment_specifier or any(map(_is_ours, files)):
        from conda_gpuenv.cli.environment_files import prepare

        _jobs[:] = [prepare(command, files)]
        os.environ["CONDA_ENVIRONMENT_SPECIFIER"] = "gpuenv"  # conda reads its settings again later
        context._set_env_vars("conda")


def _finish_environment_file(command: str) -> None:
    if _jobs:
        del os.environ["CONDA_ENVIRONMENT_SPECIFIER"]
        _jobs.pop().finish()


_FILE_COMMANDS = {"create", "install", "env_create", "env_update"}


@hookimpl
def conda_pre_commands() -> Iterator[Any]:
    yield types.CondaPreCommand(name="gpuenv-plan", action=_claim_environment_file, run_for=_FILE_COMMANDS)


@hookimpl
def conda_post_commands() -> Iterator[Any]:
    yield types.CondaPostCommand(
        name="gpuenv-finish", action=_finish_environment_file, run_for=_FILE_COMMANDS
    )
    yield types.CondaPostCommand(
        name="gpuenv-rewire", action=_rewire_target, run_for={"install", "update", "env_update"}
    )


@hookimpl
def conda_environment_specifiers() -> Iterator[Any]:
    class GpuenvFile(types.EnvironmentSpecBase):  # type: ignore[misc]
        detection_supported = False  # claiming environment.yml by name would make every such file ambiguous

        def __init__(self, filename: str) -> None:
            self.filename = filename

        def can_handle(self) -> bool:
            return bool(_jobs)

        @property
        def env(self) -> Any:
            return _jobs[0].environment()

    yield types.CondaEnvironmentSpecifier(name="gpuenv", environment_spec=GpuenvFile)


@hookimpl
def conda_pre_transaction_actions() -> Iterator[Any]:
    from conda.core.path_actions import Action

    class Begin(Action):  # type: ignore[misc]
        def execute(self) -> None:
            for job in _jobs:
                job.begin(self.target_prefix)

        verify = reverse = cleanup = lambda self: None

    yield types.CondaPreTransactionAction(name="gpuenv-begin", action=Begin)


_rewired: set[str] = set()  # the prefixes that the present command's transaction has rewired


def _rewire(prefix: str) -> None:
    if os.path.isdir(os.path.join(prefix, ".gpuenv-journal", "before")):
        return  # our own change does the wiring itself
    # For an environment that is not ours, this test is the whole cost.
    if os.path.isdir(os.path.join(prefix, "etc", "gpuenv")):
        from conda_gpuenv.cli.rewiring import rewire

        rewire(prefix)


@hookimpl
def conda_post_transaction_actions() -> Iterator[Any]:
    """Rewire after each transaction. No other hook gets the prefix of a rename, or one that a file names."""
    from conda.core.path_actions import Action

    class Rewire(Action):  # type: ignore[misc]
        def execute(self) -> None:
            _rewired.add(self.target_prefix)
            _rewire(self.target_prefix)

        verify = reverse = cleanup = lambda self: None

    yield types.CondaPostTransactionAction(name="gpuenv-rewire", action=Rewire)


def _rewire_target(command: str) -> None:
    """Rewire after an environment file's pip section, and after a command that needed no transaction."""
    from conda.base.context import context

    if not context.dry_run and (command == "env_update" or context.target_prefix not in _rewired):
        _rewire(context.target_prefix)
    _rewired.clear()


@hookimpl
def conda_settings() -> Iterator[Any]:
    from conda.common.configuration import MapParameter, PrimitiveParameter, SequenceParameter

    yield types.CondaSetting(
        name="gpuenv_vendor_indexes",
        description="Whether conda gpuenv consults the vendors' indexes, such as PyTorch's.",
        parameter=PrimitiveParameter(None, element_type=(bool, type(None))),
    )
    yield types.CondaSetting(
        name="gpuenv_search_seconds",
        description="How long conda gpuenv searches for one machine's plan before it gives up.",
        parameter=PrimitiveParameter(300, element_type=int),
    )
    yield types.CondaSetting(
        name="gpuenv_recipes",
        description="Folders, git repositories and URLs that hold conda gpuenv recipes.",
        parameter=SequenceParameter(PrimitiveParameter("", element_type=str)),
    )
    yield types.CondaSetting(
        name="gpuenv_vendor_mirrors",
        description="Mirrors of the vendors' indexes, by key, such as pytorch or paddle.",
        parameter=MapParameter(PrimitiveParameter("", element_type=str)),
    )
