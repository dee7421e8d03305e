"""The container recipes' steps, run for real in a clean folder that stands for the image's root."""

import json
import re
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.wiring import outdated
from support.sandbox import codes
from support.workspace import AMPERE, said

TEXT = (
    "a 'b' \"c\" $(touch made) `touch made` ${HOME} {{{ X }} \\ 中文\n%post\nEND_OF_FILE\nEND_OF_STEPS\nRUN x"
)
PADDLE = f'frameworks.paddle = "2.6"\nvariables.TEXT = {json.dumps(TEXT)}\n'
ASK = "import json, os, paddle; print(json.dumps([paddle.cudnn_version(), os.environ.get('TEXT')]))"


class Image:
    def __init__(self, workspace, recipe):
        self.sandbox, self.root = workspace.sandbox, workspace.sandbox.folder / "root"
        self.prefix, self.secrets = self.root / "opt/env", self.root / "run/secrets"
        self.secrets.mkdir(parents=True, exist_ok=True)
        self.recipe = re.sub(
            r"/opt/env|/opt/conda|/run/secrets", lambda path: f"{self.root}{path[0]}", recipe
        )

    def run(self, *command, path=""):
        """With none of the user's settings."""
        return self.sandbox.run("env", "-i", f"PATH={path}/usr/bin:/bin", *command)

    def build(self, **secrets):
        for name, text in secrets.items():
            (self.secrets / name).write_text(text)
        steps = re.search(
            r"^(?:COPY <<.*|%post)\n((?s:.*?))^(?:END_OF_STEPS|Bootstrap: docker)$", self.recipe, re.M
        )
        script = self.sandbox.write("steps.sh", steps[1].replace("\n%post\n", "\n"))
        caches = [f"CONDA_PKGS_DIRS={self.root}/pkgs"]
        return self.run(*caches, "sh", script, path=f"{Path(sys.executable).parent}:")

    def output(self, *command):
        """As `docker run` or `apptainer exec` starts it."""
        if entrypoint := re.search(r"^ENTRYPOINT (.*)", self.recipe, re.M):
            done = self.run(*json.loads(entrypoint[1]), *command)
        else:
            environment = re.search(r"^%environment\n([^%]*)", self.recipe, re.M)[1]
            done = self.run("sh", "-c", f'{environment}exec "$@"', "sh", *command)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


def export(workspace, spec, format="dockerfile"):
    workspace.ok("lock", "-f", workspace.spec(spec), *AMPERE)
    return workspace.ok("export", "--lock", "spec.lock", "--format", format)


def built(image, **secrets):
    done = image.build(**secrets)
    assert done.returncode == 0, done.stdout + done.stderr
    return image


@pytest.mark.parametrize("format", ["dockerfile", "apptainer"])
def test_the_image_is_wired_as_create_would_wire_it(workspace, format):
    workspace.cuda_11().paddle()
    recipe = export(workspace, PADDLE, format)["text"]
    assert "{{" not in recipe
    assert format == "dockerfile" or max(map(len, re.split(rb"(?m)^%", recipe.encode()))) < 65_536
    image = built(Image(workspace, recipe))
    assert json.loads(image.output("python", "-c", ASK)) == [8907, TEXT]
    assert not Path("made").exists()
    assert image.output("printenv", "LD_LIBRARY_PATH") == str(image.prefix / "lib/gpuenv")
    # `docker exec` skips the entry point, and leaves the libraries to the loader.
    assert json.loads(image.run(image.prefix / "bin/python", "-c", ASK).stdout) == [8907, None]
    assert outdated(Environment(image.prefix)) == []


def test_credentials_come_from_build_secrets_and_stay_out_of_the_image(workspace, serve, configure):
    folder, secrets = workspace.sandbox.folder, ["channel-token-1", "pass@word/1", "url-token-123"]
    wheel = workspace.wheel("direct", "1.0")
    workspace.wheel("app", "1.0")
    shutil.copytree(workspace.channel.folder, folder / f"served/t/{secrets[0]}/channel")
    workspace.sandbox.use_channels(f"{serve(folder / 'served').url}/t/{secrets[0]}/channel")
    index = serve(workspace.index.folder, credentials=f"me:{secrets[1]}")
    configure(PIP_INDEX_URL=index.url.replace("://", "://me:pass%40word%2F1@"), TOKEN=secrets[2])
    direct = serve(wheel.parent, credentials=f"you:{secrets[2]}").url.replace("://", "://you:${TOKEN}@")
    answer = export(workspace, f'dependencies.pip = ["app", "direct @ {direct}/{wheel.name}"]')
    assert "CONDA_TOKEN, TOKEN, netrc" in said(answer)
    assert not re.search("|".join([*secrets, "pass%40"]), json.dumps(answer))
    assert all(
        f"--mount=type=secret,id={name} " in answer["text"] for name in ("CONDA_TOKEN", "TOKEN", "netrc")
    )

    image = Image(workspace, answer["text"])
    assert "The build secret CONDA_TOKEN is missing" in image.build().stderr
    netrc = f"machine 127.0.0.1 login me password {secrets[1]}"
    built(image, CONDA_TOKEN=secrets[0], TOKEN=f"{secrets[2]}\n", netrc=netrc)
    assert image.output("python", "-c", "import app, direct; print(app.VERSION)") == "1.0"
    contents = b"".join(path.read_bytes() for path in image.prefix.rglob("*") if path.is_file())
    assert not [secret for secret in secrets if secret.encode() in contents]


def test_a_file_that_has_changed_since_the_lock_stops_the_build(workspace):
    wheel = workspace.wheel("app", "1.0")
    answer = export(workspace, 'dependencies.pip = ["app"]')
    assert codes(answer, "warning") == ["source-unreachable"]  # the channel is a folder
    wheel.write_bytes(wheel.read_bytes() + b"\0")
    image = Image(workspace, answer["text"])
    done = image.build()
    assert done.returncode and "hash-mismatch" in done.stdout + done.stderr
    assert not image.prefix.exists()


def test_an_sdist_is_built_in_the_activated_environment_and_a_folder_is_named(workspace):
    backend = "import os, shutil\ndef build_wheel(folder, *_, **__):\n"
    backend += "    open(os.environ['SEEN'], 'w').write(os.environ.get('CONDA_PREFIX', ''))\n"
    backend += "    return os.path.basename(shutil.copy(NAME, folder))\n"
    for name in ("source", "mine"):
        wheel = workspace.wheel(name, "1.0")
        project = f'[project]\nname = "{name}"\nversion = "1.0"\n'
        project += '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        workspace.sandbox.write(f"{name}/pyproject.toml", project)
        workspace.sandbox.write(f"{name}/backend.py", f"NAME = {wheel.name!r}\n{backend}")
        shutil.move(wheel, name)
    with tarfile.open(workspace.index.folder / "source/source-1.0.tar.gz", "w:gz") as archive:
        archive.add("source", "source-1.0")
    workspace.index.relist("source")
    seen = workspace.sandbox.folder / "seen"
    answer = export(workspace, f'dependencies.pip = ["source", "./mine"]\nvariables.SEEN = "{seen}"')
    assert "The image lacks mine" in said(answer)
    image = built(Image(workspace, answer["text"]))
    assert image.output("python", "-c", "import source; print(source.VERSION)") == "1.0"
    assert seen.read_text() == str(image.prefix)


def test_a_wheel_that_was_renamed_after_its_build_is_installed(workspace):
    wheel = workspace.wheel("fast", "2.8")  # as FlashAttention's releases are
    wheel.rename(wheel.with_name(wheel.name.replace("2.8", "2.8+cu12torch2.8")))
    url = next(wheel.parent.glob("*.whl")).as_uri()
    image = built(Image(workspace, export(workspace, f'dependencies.pip = ["fast @ {url}"]')["text"]))
    assert image.output("python", "-c", "import fast; print(fast.VERSION)") == "2.8"


def test_docker_exec_gets_the_variables_as_text(workspace):
    recipe = export(workspace, """variables = { NOTE = 'a "$b" \\', HF_TOKEN = "hush" }""")["text"]
    assert re.findall(r"(?m)^ENV (?!PATH).*", recipe) == [r'ENV NOTE="a \"\$b\" \\"']


def test_a_recipe_is_not_taken_for_the_lock_that_it_carries(workspace):
    export(workspace, 'python = "3"')
    for _ in range(2):
        workspace.ok("export", "--lock", "spec.lock", "--format", "dockerfile", "-o", "Dockerfile", "--force")
    assert codes(workspace.run("lock", "-f", "spec.toml", "-o", "Dockerfile", *AMPERE)) == ["invalid-file"]


def test_the_final_stage_gets_a_compiler_for_triton(workspace):
    workspace.wheel("triton", "3.4.0")
    for format in ("dockerfile", "apptainer"):
        final = export(workspace, 'dependencies.pip = ["triton"]', format)["text"].rpartition("END_OF_FILE")[
            2
        ]
        assert "apt-get install --yes --no-install-recommends g++" in final
    assert "apt-get" not in export(workspace, 'python = "3"')["text"]


def test_the_recipe_is_for_the_linux_gpu_target_unless_another_is_named(workspace):
    workspace.split_cuda("12.6").channel.add_python("osx-arm64")
    targets = 'cuda = "12"\n[targets]\nmac.platform = "osx-arm64"\nci.cpu = true\nlab.gpus = ["A100"]\n'
    workspace.ok("lock", "-f", workspace.spec(targets))
    command = ("export", "--lock", "spec.lock", "--format", "dockerfile")
    assert "NVIDIA_DRIVER_CAPABILITIES=compute,utility" in workspace.ok(*command)["text"]
    assert "NVIDIA_" not in workspace.ok(*command, "--cpu")["text"]
    assert "A container runs Linux" in said(workspace.run(*command, "--target", "mac"))
    workspace.ok("lock", "-f", workspace.spec(f'{targets}desk.gpus = ["RTX 3060"]'))
    assert "--target ci|desk|lab" in said(workspace.run(*command))
