"""Turns index options into vendor indexes and CUDA limits, and keeps the rest as sources."""

from __future__ import annotations

import re
from typing import Any

from conda_gpuenv.catalog.classify import cuda_in
from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.spec.convert.draft import Priority, SpecDraft
from conda_gpuenv.spec.gpu_lines import vendor_index


def convert_sources(draft: SpecDraft, sources: dict[str, Any]) -> dict[str, Any]:
    converted = dict(sources)
    for channel in sources.get("channels", ()):
        draft.limit_cuda(Priority.SOURCE, cuda_in(channel), channel)
    if "index-url" in sources and _take_as_vendor(draft, sources["index-url"], converted):
        del converted["index-url"]
    for key in ("extra-index-urls", "find-links"):
        converted[key] = [url for url in sources.get(key, ()) if not _take_as_vendor(draft, url, converted)]
    # A mirror's page of links also serves the other packages on it, as it does for pip.
    mirrors = converted.get("vendor-indexes")
    if isinstance(mirrors, dict):
        mirrored = [url for url in sources.get("find-links", ()) if url.startswith(tuple(mirrors.values()))]
        converted["find-links"] = list(dict.fromkeys([*converted["find-links"], *filter(cuda_in, mirrored)]))
    return converted


def _take_as_vendor(draft: SpecDraft, url: str, sources: dict[str, Any]) -> bool:
    """If `url` is a vendor's index or a mirror of one, note that in `sources`. Return whether it can go."""
    draft.limit_cuda(Priority.SOURCE, cuda_in(url), url)
    if re.search(r"/jax_(cuda_)?releases\.html$", url):
        draft.leave_out(url, "Left out, because the plan takes JAX's CUDA plugins from your index")
        return True
    if re.search("/(nightly|test)/", url):
        return False
    layout = vendor_index(url) if "torch" in url else None
    vendor_hosts = {_host(v.url) for framework in frameworks().values() for v in framework.vendor if v.url}
    if layout and not layout.cuda:
        draft.leave_out(url, "Left out, because it holds no CUDA builds")
    elif _host(url) in vendor_hosts:
        sources.setdefault("vendor-indexes", True)
    elif layout:
        sources["vendor-indexes"] = {"pytorch": layout.base}
    else:
        return False
    return True


def _host(url: str) -> str:
    return "".join(re.findall(r"://(?:[^/]*@)?(?:www\.)?([^/]*)", url)[:1])
