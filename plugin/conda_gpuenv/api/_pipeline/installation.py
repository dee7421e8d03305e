"""The steps of making an environment from a spec or a lock, and of bringing one to it."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from conda_gpuenv.api._pipeline import history
from conda_gpuenv.api._pipeline.by_hand import carried_over, outside_the_record
from conda_gpuenv.api._pipeline.final_check import Scope, final_check
from conda_gpuenv.api._pipeline.history import FileEdit
from conda_gpuenv.api._pipeline.holding import held_in, plan_without, with_known_hashes
from conda_gpuenv.api._pipeline.locks.relocking import upgrade_mark
from conda_gpuenv.api._pipeline.origins import (
    installed_file,
    origin_files,
    use_own_target,
)
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.api._pipeline.readiness import READY, read_mark, settled_plan, write_mark
from conda_gpuenv.api._pipeline.real_metadata import with_real_metadata
from conda_gpuenv.api._pipeline.sequence import Change
from conda_gpuenv.api.values import InstallOptions, Request, Result
from conda_gpuenv.doctor.run.imports import ImportFailure
from conda_gpuenv.install import apply
from conda_gpuenv.install.changes import Changes, changes
from conda_gpuenv.install.fetch.files import Fetched
from conda_gpuenv.install.prefixes import recovered, require_updatable
from conda_gpuenv.install.user_pins import require_pins_met
from conda_gpuenv.lockfile import Lock
from conda_gpuenv.models.findings import Code, Finding, Refusal, Severity, errors
from conda_gpuenv.models.plan import Plan, Preferences
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.prefix.origin import INSTALLED, ORIGIN_PATH
from conda_gpuenv.storage import write_atomically


@dataclass(frozen=True)
class InstallResult(Result):
    """What was done. Given to `confirm`, or after a dry run, what would be."""

    plan: Plan
    source: Spec | Lock
    prefix: Path | None  # None only in a dry run of a file that has no name
    changes: Changes | None = None  # of an update
    revised: bool = False  # the downloaded files changed the plan that was first confirmed
    locks: tuple[Path, ...] = ()  # that are written again
    ready: bool = False  # the environment is there, and every import that the check tried has passed

    @property
    def failed_imports(self) -> tuple[ImportFailure, ...]:
        """The packages that the final check could not import. The environment was kept all the same."""
        return tuple(finding for finding in self.findings if isinstance(finding, ImportFailure))


Confirm = Callable[[InstallResult], bool] | None


class _Planned(Change[InstallResult]):
    """A change that follows from a spec or a lock."""

    def __init__(self, planner: Planner, options: InstallOptions) -> None:
        super().__init__(planner.network, planner.progress, options, dry_run=planner.request.settings.dry_run)
        self.planner, self._prune, self._scope = planner, True, Scope()

    def run(self, confirm: Confirm) -> InstallResult:
        made = super().run(confirm)
        return with_real_metadata(made, self.planner, lambda: self._again(made.prefix))

    def _again(self, prefix: Path | None) -> InstallResult:
        assert prefix
        return Update(self.planner, prefix, self.options, verb=None, prune=self._prune).run(None)

    def check(self, plan: Plan) -> apply.Check:
        return final_check(plan, self.progress, self.options, self.planner.source, self._scope)

    def done(self, proposal: InstallResult, found: Sequence[Finding]) -> InstallResult:
        result = replace(proposal, findings=self.planner.findings(*found, *proposal.findings))
        ready = self.options.check and not result.failed_imports and not errors(found)
        if ready and result.prefix:
            write_mark(result.prefix, self.planner, result.plan, self._scope.probed)
        return replace(result, ready=ready)


class Creation(_Planned):
    def __init__(
        self, planner: Planner, prefix: Path | None, options: InstallOptions, *, force: bool = False
    ) -> None:
        super().__init__(planner, options)
        self.prefix, self._force = prefix, force

    def plan(self) -> Plan:
        self.planner.obey_pins()
        plan = self.planner.plan_one()
        require_pins_met(plan.conda, self.planner.pins)  # a lock was not planned within them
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
            files=origin_files(self.planner, self.prefix, is_new=True)
            | installed_file(self.planner, fetched.plan, self.prefix),
        )
        return self.done(proposal, found)


class Update(_Planned):
    def __init__(
        self,
        planner: Planner,
        prefix: Path,
        options: InstallOptions,
        *,
        verb: str | None = "update",
        upgrade: bool = False,
        rebuild: Collection[str] = (),
        prune: bool = True,
    ) -> None:
        """`verb` names the step for `undo`; with None it only finishes the step before.

        Without `prune`, what an earlier plan installed stays.
        """
        super().__init__(planner, options)
        self.prefix, self._verb, self._prune = prefix, verb, prune
        self._upgrade, self._rebuild, self._keep = upgrade, rebuild, Preferences()
        self._carried: set[str] = set()  # the user's own wheels, which a new Python needs again
        self._released: Collection[str] = ()  # the conda packages that go back to being the user's

    def run(self, confirm: Confirm) -> InstallResult:
        with recovered(self.prefix, dry_run=self.dry_run) as earlier:
            self.planner.notes += earlier
            require_updatable(self.prefix)
            return super().run(confirm)

    def preferences(self) -> Preferences:
        return Preferences() if self._upgrade else held_in(self.prefix)

    def plan(self) -> Plan:
        use_own_target(self.planner, self.prefix)
        self.planner.obey_pins(self.prefix)
        self._keep = self.preferences()
        plan = self._settled() or self.planner.plan_one(self._keep)
        require_native(plan, self.planner.request)
        return self.carrying(plan)

    def _settled(self) -> Plan | None:
        """The installed plan, where this update has nothing to do."""
        keeps_all = self._verb and self._prune and not self._rebuild and self._keep == held_in(self.prefix)
        plan = settled_plan(self.planner, self.prefix) if keeps_all else None
        with suppress(Refusal):
            return plan if plan and not changes(plan, self.prefix) else None
        return None

    def carrying(self, plan: Plan) -> Plan:
        whole = carried_over(plan, self.prefix, self.network)
        self._carried = {package.name for package in whole.pip} - {package.name for package in plan.pip}
        return whole

    def propose(self, plan: Plan, *, revised: bool) -> InstallResult:
        todo = changes(plan, self.prefix, prune=self._prune, rebuild=self._rebuild, released=self._released)
        ours = {name: identity for name, identity in todo.record.pip.items() if name not in self._carried}
        todo = replace(todo, record=replace(todo.record, pip=ours))
        findings = self.planner.findings(*todo.findings, *plan.findings)
        return InstallResult(findings, plan, self.planner.source, self.prefix, todo, revised)

    def is_needed(self, proposal: InstallResult) -> bool:
        return bool(proposal.changes)

    def skip(self, proposal: InstallResult) -> InstallResult:
        files = self.origin_files()
        if self._prune and not (self.prefix / INSTALLED).exists() and not proposal.plan.unhashed:
            files |= installed_file(self.planner, proposal.plan, self.prefix)
        for path, content in files.items():
            write_atomically(path, content)
        if mark := read_mark(self.prefix):
            if self._prune:
                write_mark(self.prefix, self.planner, proposal.plan, set(mark.probed))
            return replace(proposal, ready=True)
        found = self.check(proposal.plan)(self.prefix) if self.options.check else ()
        result = self.done(proposal, list(found))
        # Nothing was changed, so nothing has failed.
        findings = (replace(f, severity=Severity.WARNING) if f.is_error else f for f in result.findings)
        return replace(result, findings=tuple(findings))

    def verify(self, plan: Plan) -> Plan:
        verified = self.planner.verify(plan, self._keep)
        return plan if verified == plan else self.carrying(verified)

    def to_fetch(self, proposal: InstallResult) -> set[str]:
        todo = proposal.changes
        assert todo is not None
        coming = {package.name for package in todo.link} | {package.name for package in todo.install}
        return coming | with_known_hashes(proposal.plan, self.prefix).unhashed

    def file_edits(self) -> Sequence[FileEdit]:
        """The user's files that change with the environment. Asked for once the plan is final."""
        return ()

    def origin_files(self) -> dict[Path, bytes]:
        # A file that only adds to the environment is not its spec.
        is_spec = self._prune or not (self.prefix / ORIGIN_PATH).exists()
        return origin_files(self.planner, self.prefix) if is_spec and self._verb else {}

    def own_files(self, plan: Plan, edits: Sequence[FileEdit]) -> history.Files:
        if not self._prune:  # the plan is not all that the environment holds
            return {**self.origin_files(), **history.forgetting(self.prefix)}
        plan = plan_without(with_known_hashes(plan, self.prefix), self._carried)
        files: history.Files = {**self.origin_files(), **installed_file(self.planner, plan, self.prefix)}
        if not self._verb:
            return files | history.extending(self.prefix, edits)
        if self._upgrade and not self.planner.request.lock:
            files |= upgrade_mark(self.planner.spec, self.prefix)
        return files | history.recording(
            self.prefix, self._verb, edits, files, outside_the_record(self.prefix)
        )

    def install(self, fetched: Fetched, proposal: InstallResult) -> InstallResult:
        assert proposal.changes is not None
        edits = self.file_edits()
        files = self.own_files(fetched.plan, edits) | {
            each.path: each.new for each in edits if each.new != each.old
        }
        todo = replace(proposal.changes, files={**files, self.prefix / READY: None})
        if (mark := read_mark(self.prefix)) and mark.probed and todo.only_adds_wheels(self.prefix):
            self._scope = Scope({package.name for package in todo.install}, set(mark.probed))
        check, installer = _also_checking_edits(edits, self.check(proposal.plan)), self.options.installer
        found = apply.update(
            fetched, self.prefix, self.network, self.progress, installer=installer, check=check, todo=todo
        )
        return self.done(proposal, found)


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
