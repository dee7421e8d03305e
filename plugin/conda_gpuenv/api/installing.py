"""Create and update environments: plan, ask, verify, fetch, install, check."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from conda_gpuenv.api.adapting import mend_imports
from conda_gpuenv.api.origins import chosen_prefix, origin_files, planner_from_origin, use_own_target
from conda_gpuenv.api.planning import Planner
from conda_gpuenv.api.values import InstallOptions, Request, Result, require_consent
from conda_gpuenv.doctor.examine import check_installed
from conda_gpuenv.doctor.faults import doctor_command
from conda_gpuenv.doctor.run.imports import ImportFailure
from conda_gpuenv.install import apply
from conda_gpuenv.install.changes import Changes, changes
from conda_gpuenv.install.fetch.files import fetch
from conda_gpuenv.install.prefixes import recovered, require_free, require_updatable
from conda_gpuenv.install.progress import SILENT, Progress
from conda_gpuenv.lockfile import Lock
from conda_gpuenv.models.findings import Code, Finding, Refusal, Severity, errors, note
from conda_gpuenv.models.plan import Plan, Preferences, spec_name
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
_DEFAULTS = InstallOptions()


def create(
    request: Request,
    prefix: str | Path | None = None,
    *,
    name: str | None = None,
    force: bool = False,
    options: InstallOptions = _DEFAULTS,
    confirm: Confirm = None,
    progress: Progress = SILENT,
) -> InstallResult:
    """Make an environment at `prefix`, or else by `name` or the file's. A refusal leaves nothing behind."""
    planner, dry_run = Planner(request, progress), request.settings.dry_run
    path = request.settings.find_prefix(prefix, name or planner.source.name)
    with recovered(path, dry_run=dry_run, creating=True) as earlier:
        if path:
            require_free(path, force)
        planner.obey_pins()
        plan = planner.plan_one()
        result = InstallResult(planner.findings(*plan.findings, *earlier), plan, planner.source, path)
        if dry_run:
            return result
        require_native(plan, request)
        if path is None:
            hint = 'Give -n NAME or -p PATH, or set name = "…" in the spec.'
            raise Refusal.of(Code.USAGE, "The environment has no name.", hint)
        result = _confirmed(result, planner, confirm, lambda plan: replace(result, plan=plan))
        plan, network, installer = result.plan, planner.network, options.installer
        fetched = fetch(plan, network, progress, folder=options.packages, installer=installer)
        check = final_check(plan, progress, options, planner.source)
        files = origin_files(planner, path, is_new=True)
        found = apply.create(
            fetched, path, network, progress, installer=installer, force=force, check=check, files=files
        )
        result = replace(result, findings=planner.findings(*found, *plan.findings, *earlier))
    if request.adapt and result.failed_imports:
        again = partial(update_prefix, planner, path, None, options, upgrade=True)
        return mend_imports(result, planner, again)
    return result


def update(
    request: Request,
    prefix: str | Path | None = None,
    *,
    name: str | None = None,
    upgrade: bool = False,
    options: InstallOptions = _DEFAULTS,
    confirm: Confirm = None,
    progress: Progress = SILENT,
) -> InstallResult:
    """Bring an environment, by default the file's or else the active one, to the file. All or nothing.

    If the request names no file, the environment's own is used.
    """
    if request.has_source:
        planner = Planner(request, progress)
        path = chosen_prefix(request, prefix, name or planner.source.name)
        return update_prefix(planner, path, confirm, options, upgrade=upgrade)
    path = chosen_prefix(request, prefix, name)
    # Before the spec is read: a change that was cut off may have edited it.
    with recovered(None if request.settings.dry_run else path, dry_run=False) as earlier:
        planner = planner_from_origin(request, path, progress, needs_spec=upgrade)
    planner.notes += earlier
    return update_prefix(planner, path, confirm, options, upgrade=upgrade)


def update_prefix(
    planner: Planner,
    prefix: Path,
    confirm: Confirm,
    options: InstallOptions,
    *,
    upgrade: bool = False,
    prune: bool = True,
    edit: Callable[[], Sequence[FileEdit]] | None = None,
) -> InstallResult:
    """Plan, ask, and bring `prefix` to the plan. Without `prune`, what an earlier plan installed stays.

    Once the plan is confirmed, `edit` gives the user's files that are to change with the environment.
    """

    def propose(plan: Plan) -> InstallResult:
        todo = changes(plan, prefix, prune=prune)
        findings = planner.findings(*todo.findings, *plan.findings, *earlier)
        return InstallResult(findings, plan, planner.source, prefix, todo)

    progress, dry_run = planner.progress, planner.request.settings.dry_run
    with recovered(prefix, dry_run=dry_run) as earlier:
        require_updatable(prefix)
        use_own_target(planner, prefix)
        planner.obey_pins(prefix)
        keep = Preferences() if upgrade else preferences_in(prefix)
        plan = planner.plan_one(keep=keep)
        require_native(plan, planner.request)
        result = propose(plan)
        if dry_run:
            return result
        # A file that only adds to the environment is not its spec.
        files = origin_files(planner, prefix) if prune or not (prefix / ORIGIN_PATH).exists() else {}
        if not result.changes and not edit:
            for path, content in files.items():
                write_atomically(path, content)
            return result
        result = _confirmed(result, planner, confirm, propose, keep)
        plan, todo, network, installer = result.plan, result.changes, planner.network, options.installer
        assert todo is not None
        edits = edit() if edit else ()
        todo = replace(todo, files=files | {each.path: each.new for each in edits})
        names = {package.name for package in todo.link} | {package.name for package in todo.install}
        fetched = fetch(plan, network, progress, only=names, folder=options.packages)
        check = _also_checking_edits(edits, final_check(plan, progress, options, planner.source))
        found = apply.update(fetched, prefix, network, progress, installer=installer, check=check, todo=todo)
        return replace(result, findings=(*found, *result.findings))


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


def _confirmed(
    proposal: InstallResult,
    planner: Planner,
    confirm: Confirm,
    propose: Callable[[Plan], InstallResult],
    keep: Preferences | None = None,
) -> InstallResult:
    """Ask, verify the plan, and ask again if its packages have changed."""
    require_consent(confirm, proposal)
    before, plan = proposal.plan, planner.verify(proposal.plan, keep)
    if plan != before:
        proposal = replace(propose(plan), revised=(before.conda, before.pip) != (plan.conda, plan.pip))
    if proposal.revised:
        require_consent(confirm, proposal)
    return proposal


def require_native(plan: Plan, request: Request) -> None:
    platform, here = plan.target.platform, request.settings.platform
    if platform != here:
        hint = f"Run `conda gpuenv lock` here, then `conda gpuenv create --lock` on a {platform} machine."
        raise Refusal.of(Code.UNSATISFIABLE, f"The plan is for {platform}, and this machine is {here}.", hint)


def final_check(plan: Plan, progress: Progress, options: InstallOptions, source: Spec | Lock) -> apply.Check:
    """The doctor, with a computation on the GPU if the target's is here."""

    def check(prefix: Path) -> list[Finding]:
        if not options.check:
            return [note("The environment was not checked.", f"Run {doctor_command(prefix, '--run')}.")]
        with progress.step("Checking"):
            findings = check_installed(prefix, plan.target, _direct_dependencies(source, plan))
        # The plan has already said which frameworks come only as a dependency's CPU build.
        findings = [f for f in findings if (f.code, f.severity) != (Code.CPU_BUILD, Severity.INFO)]
        if errors(findings):
            findings.append(note("`conda gpuenv create` and `update` keep such a result with --no-check."))
        return findings

    return check


def _direct_dependencies(source: Spec | Lock, plan: Plan) -> list[str]:
    """The names of the packages that the spec lists. A lock does not tell them from the others."""
    if isinstance(source, Lock):
        return []
    named = [re.split(r"[^\w.-]", text.strip())[0] for text in source.pip]
    by_url = [package.name for package in plan.pip if package.origin == "url"]
    return [*map(spec_name, source.conda), *named, *by_url]
