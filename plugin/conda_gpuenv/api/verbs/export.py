"""Hand a plan on, as a file that conda or pip reads or as a folder of packages."""

from dataclasses import dataclass, replace
from pathlib import Path

from conda_gpuenv.api._pipeline.machines import spec_target
from conda_gpuenv.api._pipeline.origins import planner_for
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.api.values import Request, Result
from conda_gpuenv.export import apptainer, dockerfile, environment_yml, explicit, image, requirements
from conda_gpuenv.export.lines import LOSSES
from conda_gpuenv.install.fetch.files import download_to
from conda_gpuenv.install.progress import SILENT, Progress
from conda_gpuenv.lockfile import Lock
from conda_gpuenv.models.findings import Code, Refusal, note
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.runtime.secrets import run_time_notes
from conda_gpuenv.storage import write_atomically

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
    planner, output = planner_for(request, prefix, name, progress), Path(output) if output else None
    request = planner.request
    source, is_chosen = planner.source, request.target or request.machine.gpus
    if format == "folder":
        if not isinstance(source, Lock) or output is None:
            hint = "Run `conda gpuenv export --lock FILE --format folder -o FOLDER`."
            raise Refusal.of(Code.USAGE, "A folder is made from a lock, and needs a name.", hint)
        plans = (planner.plan_one(),) if is_chosen else tuple(source.targets.values())
        findings = [f for plan in plans for f in download_to(plan, planner.network, progress, output)]
        return ExportResult(tuple(findings), plans, (output,))
    if len(source.targets) == 1 and not is_chosen and not planner.preferences:
        planner.request = replace(request, target=next(iter(source.targets)))
    elif format in IMAGES and source.targets and not is_chosen and not planner.preferences:
        planner.request = replace(request, target=_image_target(planner))
    plan = planner.plan_one() if request.lock else planner.pin(planner.plan_one())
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
    if taken := [path for path in files if path.exists() and not force]:
        raise Refusal.of(Code.INVALID_FILE, f"{taken[0]} exists.", "Give another name, or add --force.")
    for path, content in files.items():
        write_atomically(path, content)
    return ExportResult(planner.findings(*notes, *plan.findings), (plan,), tuple(files), text)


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
