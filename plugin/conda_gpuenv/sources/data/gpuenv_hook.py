"""Calls one hook of a build backend, on the build's own Python."""

import importlib
import json
import os
import runpy
import sys

name, paths, hook, arguments, answer = json.loads(sys.argv[1])
sys.path[:0] = map(os.path.abspath, paths)
module, _, inside = name.partition(":")
backend = importlib.import_module(module)
for part in filter(None, inside.split(".")):
    backend = getattr(backend, part)
if "gpuenv_stand_in" in sys.modules:
    sys.modules["gpuenv_stand_in"].watch_setup()

result = None
if hook == "build_in_place":
    importlib.import_module("setuptools")  # it may bring its own distutils
    command = importlib.import_module("distutils.cmd").Command

    def copy_file(self, source, target, *more, original=command.copy_file, **options):
        """setuptools does not make the folder that a module goes to, and git keeps no empty one."""
        os.makedirs(os.path.dirname(os.path.abspath(target)), exist_ok=True)
        return original(self, source, target, *more, **options)

    command.copy_file = copy_file
    sys.argv, sys.path[0] = ["setup.py", "build_ext", "--inplace"], os.getcwd()
    runpy.run_path(os.path.abspath("setup.py"), run_name="__main__")
elif hook == "prepare_metadata_for_build_wheel" and not hasattr(backend, hook):
    result = backend.build_wheel(*arguments)
elif hasattr(backend, hook) or not hook.startswith("get_requires"):
    result = getattr(backend, hook)(*arguments)
with open(answer, "w") as file:
    json.dump(result, file)
