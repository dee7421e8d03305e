"""The steps of making an environment from a spec or a lock, and of bringing one to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from conda_gpuenv.api._pipeline.final_check import final_check
from conda_gpuenv.api._pipeline.origins import (
    origin_files,
    use_own_target,
)
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.api._pipeline.sequence import Change
from conda_gpuenv.api.values import InstallOptions, Request, Result
from conda_gpuenv.doctor.run.imports import ImportFailure
from conda_gpuenv.install import apply
from conda_gpuenv.install.changes import Changes, changes
from conda_gpuenv.install.fetch.files import Fetched
from conda_gpuenv.install.prefixes import recovered, require_updatable
from conda_gpuenv.lockfile import Lock
from conda_gpuenv.models.findings import Code, Finding, Refusal
from conda_gpuenv.models.plan import Plan, Preferences
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.prefix.origin import ORIGIN_PATH
from conda_gpuenv.prefix.preferences import preferences_in
from conda_gpuenv.storage import write_atomically


@dataclass(frozen=True)
class InstallResult(Result):
    """What was done. Given to `confirm`, or after a dry run, what would be."""

    plan: Plan
    source: Spec | Lock
    prefix: Path | None  # None only in a dry run of a file that has no name
    changes: Changes | None = None  # of an update
    revised: bool = False  # the downloaded files changed the plan that was first confirmed

    @property
    def failed_imports(self) -> tuple[ImportFailure, ...]:
        """The packages that the final check could not import. The environment was kept all the same."""
        return tuple(finding for finding in self.findings if isinstance(finding, ImportFailure))


@dataclass(frozen=True)
class FileEdit:
    path: Path
    old: bytes
    new: bytes


Confirm = Callable[[InstallResult], bool] | None


class _Planned(Change[InstallResult]):
    """A change that follows from a spec or a lock."""

    def __init__(self, planner: Planner, options: InstallOptions) -> None:
        super().__init__(planner.network, planner.progress, options, dry_run=planner.request.settings.dry_run)
        self.planner = planner

    def check(self, plan: Plan) -> apply.Check:
        return final_check(plan, self.progress, self.options, self.planner.source)


class Creation(_Planned):
    def __init__(
        self, planner: Planner, prefix: Path | None, options: InstallOptions, *, force: bool = False
    ) -> None:
        super().__init__(planner, options)
        self.prefix, self._force = prefix, force

    def plan(self) -> Plan:
        self.planner.obey_pins()
        plan = self.planner.plan_one()
        if not self.dry_run:
            require_native(plan, self.planner.request)
            if self.prefix is None:
                hint = 'Give -n NAME or -p PATH, or set name = "…" in the spec.'
                raise Refusal.of(Code.USAGE, "The environment has no name.", hint)
        return plan

    def propose(self, plan: Plan, *, revised: bool) -> InstallResult:
        findings = self.planner.findings(*plan.findings)
        return InstallResult(findings, plan, self.planner.source, self.prefix, revised=revised)

    def verify(self, plan: Plan) -> Plan:
        return self.planner.verify(plan)

    def install(self, fetched: Fetched, proposal: InstallResult) -> InstallResult:
        assert self.prefix
        found = apply.create(
            fetched,
            self.prefix,
            self.network,
            self.progress,
            installer=self.options.installer,
            force=self._force,
            check=self.check(proposal.plan),
            files=origin_files(self.planner, self.prefix, is_new=True),
        )
        return replace(proposal, findings=self.planner.findings(*found, *proposal.findings))


class Update(_Planned):
    def __init__(
        self,
        planner: Planner,
        prefix: Path,
        options: InstallOptions,
        *,
        upgrade: bool = False,
        prune: bool = True,
    ) -> None:
        """Without `prune`, what an earlier plan installed stays."""
        super().__init__(planner, options)
        self.prefix, self._upgrade, self._prune = prefix, upgrade, prune
        self._keep = Preferences()

    def run(self, confirm: Confirm) -> InstallResult:
        with recovered(self.prefix, dry_run=self.dry_run) as earlier:
            self.planner.notes += earlier
            require_updatable(self.prefix)
            return super().run(confirm)

    def preferences(self) -> Preferences:
        return Preferences() if self._upgrade else preferences_in(self.prefix)

    def plan(self) -> Plan:
        use_own_target(self.planner, self.prefix)
        self.planner.obey_pins(self.prefix)
        self._keep = self.preferences()
        plan = self.planner.plan_one(self._keep)
        require_native(plan, self.planner.request)
        return plan

    def propose(self, plan: Plan, *, revised: bool) -> InstallResult:
        todo = changes(plan, self.prefix, prune=self._prune)
        findings = self.planner.findings(*todo.findings, *plan.findings)
        return InstallResult(findings, plan, self.planner.source, self.prefix, todo, revised)

    def is_needed(self, proposal: InstallResult) -> bool:
        return bool(proposal.changes)

    def skip(self, proposal: InstallResult) -> InstallResult:
        for path, content in self._own_files().items():
            write_atomically(path, content)
        return proposal

    def verify(self, plan: Plan) -> Plan:
        return self.planner.verify(plan, self._keep)

    def to_fetch(self, proposal: InstallResult) -> set[str]:
        todo = proposal.changes
        assert todo is not None
        return {package.name for package in todo.link} | {package.name for package in todo.install}

    def file_edits(self) -> Sequence[FileEdit]:
        """The user's files that change with the environment. Asked for once the plan is final."""
        return ()

    def _own_files(self) -> dict[Path, bytes]:
        # A file that only adds to the environment is not its spec.
        is_spec = self._prune or not (self.prefix / ORIGIN_PATH).exists()
        return origin_files(self.planner, self.prefix) if is_spec else {}

    def install(self, fetched: Fetched, proposal: InstallResult) -> InstallResult:
        assert proposal.changes is not None
        edits = self.file_edits()
        todo = replace(proposal.changes, files=self._own_files() | {each.path: each.new for each in edits})
        check, installer = _also_checking_edits(edits, self.check(proposal.plan)), self.options.installer
        found = apply.update(
            fetched, self.prefix, self.network, self.progress, installer=installer, check=check, todo=todo
        )
        return replace(proposal, findings=(*found, *proposal.findings))


def _also_checking_edits(edits: Sequence[FileEdit], check: apply.Check) -> apply.Check:
    """Add to `check` that nobody has saved one of the files meanwhile: their work would be lost."""

    def both(prefix: Path) -> list[Finding]:
        findings = list(check(prefix))
        for edit in edits:
            if not edit.path.is_file() or edit.path.read_bytes() != edit.old:
                message = f"{edit.path} was changed while this command ran."
                raise Refusal.of(Code.PREFIX_BUSY, message, "Run the command again.")
        return findings

    return both


def require_native(plan: Plan, request: Request) -> None:
    platform, here = plan.target.platform, request.settings.platform
    if platform != here:
        hint = f"Run `conda gpuenv lock` here, then `conda gpuenv create --lock` on a {platform} machine."
        raise Refusal.of(Code.UNSATISFIABLE, f"The plan is for {platform}, and this machine is {here}.", hint)
