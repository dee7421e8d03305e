"""Convert between conda's installed records, libmamba's PackageInfo and our CondaPackage."""

from __future__ import annotations

from typing import Any
from urllib.parse import unquote

from conda.base.context import context
from conda.models.channel import Channel
from libmambapy import specs as mamba

from conda_gpuenv.models.findings import redact
from conda_gpuenv.models.plan import CondaPackage

_NOARCH = {mamba.NoArchType.Python: "python", mamba.NoArchType.Generic: "generic"}


def to_mamba(record: Any) -> Any:
    """An installed package, as libmamba takes it."""
    info = mamba.PackageInfo(
        name=record.name,
        version=record.version,
        build_string=record.build,
        build_number=record.build_number,
        package_url=record.get("url") or "",
        platform=record.subdir,
        filename=record.fn,
        md5=record.get("md5") or "",
        sha256=record.get("sha256") or "",
        size=record.get("size") or 0,
        depends=list(record.depends),
        constrains=list(record.constrains),
    )
    if record.noarch:
        info.noarch = mamba.NoArchType.Python if "python" in str(record.noarch) else mamba.NoArchType.Generic
    return info


def from_mamba(info: Any) -> CondaPackage:
    url = redact(info.package_url)
    channel = Channel(info.package_url.rpartition("/")[0])
    is_alias = channel.canonical_name in context.custom_multichannels  # "defaults" names several
    name = channel.name if is_alias else channel.canonical_name
    return CondaPackage(
        name=info.name,
        version=info.version,
        build=info.build_string,
        build_number=info.build_number,
        channel=url.rsplit("/", 2)[0] if "${" in url.rpartition("/")[0] else name,
        subdir=info.platform,
        filename=info.filename,
        sha256=info.sha256,
        md5=info.md5,
        size=info.size,
        depends=tuple(sorted(info.dependencies)),
        constrains=tuple(sorted(info.constrains)),
        noarch=_NOARCH.get(info.noarch, ""),
        url=f"{url.rpartition('/')[0]}/{unquote(info.filename)}",
    )
