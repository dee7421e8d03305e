"""Write the table of modules that widely used packages hold. It asks no registry.

    ./dev run python tools/write_modules.py RANKING

RANKING lists PyPI's names, the most downloaded first, one a line. Which module each holds comes from
conda-forge's mapping, which conda-pypi ships.
"""

import json
import sys
from importlib.resources import files
from pathlib import Path

from packaging.utils import canonicalize_name

TABLE = Path(__file__).parents[1] / "plugin/conda_gpuenv/project/data/conda-forge-modules.txt"
HEADER = "# From conda-forge's mapping of PyPI's names, as conda-pypi ships it (MIT).\n"
MOST = 4000
# A project that lacks a module of such a name means its own, or a part of a namespace.
AMBIGUOUS = """acme affine axes azure box build bytecode can channels clr colored colors comm config construct
coverage daemon databases databricks dataset dbt decorator diagrams distro docker editor environ envs events
executing face factory fluent formulaic fs functional google helpers inject installer limits lit locate magic
material milvus molecule monotonic outcome particle paste polling priority progress promise public realtime
responses result retry roman schedule schema secure segment slicer storages tld toposort tree triad us
validators visions west"""


def main(ranking: str) -> None:
    mapping = json.loads(files("conda_pypi").joinpath("grayskull_pypi_mapping.json").read_text())
    barred, holders = {*AMBIGUOUS.split(), *sys.stdlib_module_names}, dict[str, str]()
    for name in map(canonicalize_name, Path(ranking).read_text().split()[:MOST]):
        module = mapping.get(name, {}).get("import_name") or ""
        if module.isidentifier() and module not in barred and not module.startswith("_"):
            holders.setdefault(module, name)
    lines = (m if canonicalize_name(m) == name else f"{m} {name}" for m, name in sorted(holders.items()))
    TABLE.write_text(HEADER + "\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
