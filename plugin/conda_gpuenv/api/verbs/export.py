"""Hand a plan on, as a file that conda or pip reads or as a folder of packages."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from conda_gpuenv.api._pipeline.by_hand import added_by_hand, can_be_fetched, left_out, with_packages
from conda_gpuenv.api._pipeline.environments import chosen_prefix, is_same, remembering
from conda_gpuenv.api._pipeline.holding import held_in
from conda_gpuenv.api._pipeline.machines import spec_target
from conda_gpuenv.api._pipeline.origins import planner_from_origin, use_own_target
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.api.values import Request, Result
from conda_gpuenv.export import apptainer, dockerfile, environment_yml, explicit, image, requirements
from conda_gpuenv.export.lines import LOSSES
from conda_gpuenv.install.fetch.files import download_to
from conda_gpuenv.install.progress import SILENT, Progress
from conda_gpuenv.lockfile import Lock, is_lock
from conda_gpuenv.lockfile.parts import chosen_parts
from conda_gpuenv.models.findings import Code, Finding, Refusal, note
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.runtime.secrets import run_time_notes
from conda_gpuenv.spec.documents import files_read
from conda_gpuenv.spec.problems import choices, quoted
from conda_gpuenv.storage import require_writable_file, write_users_file

FORMATS = {"environment-yml": environment_yml, "explicit": explicit, "requirements": requirements}
IMAGES = {"dockerfile": dockerfile, "apptainer": apptainer}


@dataclass(frozen=True)
class ExportResult(Result):
    plans: tuple[Plan, ...]
    files: tuple[Path, ...]
    text: str = ""


def export(
    request: Request,
    format: str,
    output: str | Path | None = None,
    *,
    prefix: str | Path | None = None,
    name: str | None = None,
    force: bool = False,
    progress: Progress = SILENT,
) -> ExportResult:
    """Render the plan in one of FORMATS or IMAGES, and write it to any `output`. Or download a "folder"."""
    if format not in (known := [*FORMATS, *IMAGES, "folder"]):
        raise Refusal.of(Code.USAGE, f"{quoted(format)} is not a format.", choices(format, known))
    environment = (
        None if request.has_source and not (prefix or name) else chosen_prefix(request, prefix, name)
    )
    with files_read() as inputs:
        planner = _planner_of(environment, request, progress) if environment else Planner(request, progress)
    request, output = planner.request, Path(output) if output else None
    source, is_chosen = planner.source, request.target or request.machine.gpus
    if format == "folder":
        if not isinstance(source, Lock) or output is None:
            hint = "Run `conda gpuenv export --lock FILE --format folder -o FOLDER`."
            raise Refusal.of(Code.USAGE, "A folder is made from a lock, and needs a name.", hint)
        return _to_folder(planner, source, output, all_targets=not is_chosen)
    if len(source.targets) == 1 and not is_chosen and not planner.preferences:
        planner.request = replace(request, target=next(iter(source.targets)))
    elif format in IMAGES and source.targets and not is_chosen and not planner.preferences:
        planner.request = replace(request, target=_image_target(planner))
    planner.obey_pins(environment)
    plan = _plan(planner, environment)
    if format in IMAGES:
        steps = image.steps(plan, planner.network)
        text, notes = IMAGES[format].render(plan, steps), steps.findings
    else:
        text = FORMATS[format].render(plan, source, planner.network)
        notes = (note(LOSSES),) if plan.cuda else ()
    notes += tuple(run_time_notes(plan.variables))
    files = {output: text} if output else {}
    if output and format == "explicit" and plan.pip:
        beside = output.with_name(f"{output.stem}-requirements.txt")
        files[beside] = requirements.render(plan, source, planner.network)
    for path in files:
        _require_replaceable(path, planner, inputs, environment, force)
    if not request.settings.dry_run:
        for path, content in files.items():
            write_users_file(path, content)
    return ExportResult(planner.findings(*notes, *plan.findings), (plan,), tuple(files), text)


def _planner_of(environment: Path, request: Request, progress: Progress) -> Planner:
    """An environment gives its spec, its target and its installed versions."""
    planner = planner_from_origin(request, environment, progress)
    use_own_target(planner, environment)
    planner.preferences = held_in(environment)
    return planner


def _plan(planner: Planner, environment: Path | None) -> Plan:
    """With what the user has installed into the environment by hand, as far as others can get that too."""
    added = added_by_hand(environment) if environment else []
    plan = None
    if environment and (fetchable := list(filter(can_be_fetched, added))):
        with suppress(Refusal):
            own = replace(planner.request, lock=None, target=None)
            spec = planner_from_origin(own, environment, planner.progress, needs_spec=True).spec
            whole = planner.of(with_packages(spec, fetchable))
            plan = whole.pin(whole.plan_one())
    plan = plan or (planner.plan_one() if planner.request.lock else planner.pin(planner.plan_one()))
    if environment:
        planner.notes += left_out(added, [plan], environment, "the export")
    return plan


def _to_folder(planner: Planner, lock: Lock, folder: Path, *, all_targets: bool) -> ExportResult:
    """Without extras or groups in the request, the folder serves all of them."""
    plans = tuple(lock.targets.values()) if all_targets else (planner.plan_one(),)
    parts = chosen_parts(lock, planner.request.options) or list(lock.parts)
    more = [lock.parts[part].targets.get(plan.target.name) for part in parts for plan in plans]
    findings: list[Finding] = []
    for plan in () if planner.request.settings.dry_run else (*plans, *filter(None, more)):
        findings += download_to(plan, planner.network, planner.progress, folder)
    return ExportResult(planner.findings(*findings), plans, (folder,))


def _require_replaceable(
    path: Path, planner: Planner, inputs: list[Path], environment: Path | None, force: bool
) -> None:
    if not path.exists():
        return
    sources = [Path(planner.request.lock or planner.spec.file)]
    if isinstance(lock := planner.source, Lock) and lock.reading and lock.reading.spec:
        sources.append(lock.reading.spec)
    if path.is_file() and not path.read_bytes().startswith(b"# Planned for "):  # an earlier export
        sources += inputs
    is_source = any(is_same(path, source) for source in sources)
    is_source |= bool(path.is_file() and is_lock(path) and path.stat().st_size)
    if is_source or remembering([path], also=[environment]):
        message = f"Environments are made from {path}, so even --force leaves it alone."
        raise Refusal.of(Code.INVALID_FILE, message, "Give another name.")
    if not force:
        raise Refusal.of(Code.INVALID_FILE, f"{path} exists.", "Give another name, or add --force.")
    require_writable_file(path)


def _image_target(planner: Planner) -> str:
    """An image seldom runs where its recipe is written, so this machine does not choose among the targets."""
    source = planner.source
    if isinstance(source, Lock):
        machines = [plan.target for plan in source.targets.values()]
    else:
        machines = [spec_target(source, name) for name in source.targets]
    linux = [machine for machine in machines if machine.platform.startswith("linux")]
    wants_gpu = not planner.request.cpu
    suited = [machine for machine in linux if bool(machine.gpus) == wants_gpu] or linux or machines[:1]
    if len(suited) > 1:
        hint = f"Pick one: --target {'|'.join(machine.name for machine in linux)}."
        raise Refusal.of(Code.USAGE, "An image is made for one target, and there are several.", hint)
    return suited[0].name
