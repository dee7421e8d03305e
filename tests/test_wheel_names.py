import pytest

from conda_gpuenv.models.wheels import wheel_at


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        (
            "https://a.example/cu126/torch-2.8.0%2Bcu126-cp312-cp312-linux_x86_64.whl#sha256=a/b",
            "torch 2.8.0+cu126",
        ),
        (r"C:\my wheels\Flash_Attn-2.8.3-1-cp312-cp312-win_amd64.whl", "flash-attn 2.8.3"),
        ("torch @ ./torch-1.4.0_cu92-cp37-cp37m-linux_x86_64.whl?token=1", "torch 1.4.0+cu92"),
        ("torch-2.8.0.tar.gz", None),
        ("torch-latest-py3-none-any.whl", None),
        ("torch.whl", None),
    ],
)
def test_the_name_and_version_are_read_from_any_location(location, expected):
    wheel = wheel_at(location)
    assert (wheel and f"{wheel.name} {wheel.version}") == expected
