from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.sources.declared import read_source


def test_a_build_is_for_the_framework_that_it_imports_most(tmp_path):
    script = "import torch\nfrom torch.utils import cpp_extension\nif WITH_ORT:\n    import onnxruntime\n"
    (tmp_path / "setup.py").write_text(script)
    assert read_source(None, PipPackage("ops", "", "directory", url=str(tmp_path))).frameworks == ("torch",)
