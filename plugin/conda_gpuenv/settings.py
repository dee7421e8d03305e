"""conda's, pip's and our own configuration, read once. Usable where there is no conda."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from conda_gpuenv.indexes.settings import IndexSettings, read_pip_settings
from conda_gpuenv.models.findings import Code, Refusal

if TYPE_CHECKING:
    from conda_gpuenv.models.spec import SourceSettings


@dataclass(frozen=True)
class Settings:
    offline: bool = False
    quiet: bool = False
    always_yes: bool = False
    dry_run: bool = False
    platform: str | None = None  # conda's subdir; None where there is no conda
    recipe_sources: tuple[str, ...] = ()
    vendor_indexes: bool | None = None
    vendor_mirrors: tuple[tuple[str, str], ...] = ()

    @classmethod
    def load(cls, **flags: bool) -> Settings:
        """Read the configuration afresh. Each true flag, such as `offline`, overrides it, for conda too."""
        if find_spec("conda") is None:
            return replace(cls(), **flags)  # type: ignore[arg-type]
        from conda.base.context import context

        context.plugin_manager.load_settings()
        context.__init__(argparse_args={name: True for name, given in flags.items() if given})
        return cls.from_conda()

    @classmethod
    def from_conda(cls) -> Settings:
        """The settings of the conda command that is running, which `load` would reset."""
        from conda.base.context import context

        return cls(
            offline=bool(context.offline),
            quiet=bool(context.quiet),
            always_yes=bool(context.always_yes),
            dry_run=bool(context.dry_run),
            platform=context.subdir,
            recipe_sources=tuple(context.plugins.gpuenv_recipes),
            vendor_indexes=context.plugins.gpuenv_vendor_indexes,
            vendor_mirrors=tuple(context.plugins.gpuenv_vendor_mirrors.items()),
        )

    @cached_property
    def pip(self) -> IndexSettings:
        """Read on first use, because importing pip is slow and many commands need no index."""
        return read_pip_settings(offline=self.offline)

    def indexes(self, sources: SourceSettings, *, user_first: bool = False) -> IndexSettings:
        """A file's sources over pip's. With `user_first` they only add, so that a mirror serves a lock."""
        from conda_gpuenv.indexes.vendors import with_vendor_settings  # imports requests, which is slow

        pip = self.pip
        index, extras = sources.index_url or pip.index_url, sources.extra_index_urls
        if user_first and pip.customised and sources.index_url:
            index, extras = pip.index_url, (sources.index_url, *extras)
        if sources.no_index:
            pip, index, extras = replace(pip, extra_index_urls=(), customised=True), None, ()
        links = [link if ":/" in link else os.path.abspath(link) for link in pip.find_links]
        merged = replace(
            pip,
            index_url=index,
            extra_index_urls=tuple(dict.fromkeys((*pip.extra_index_urls, *extras))),
            find_links=tuple(dict.fromkeys((*links, *sources.find_links))),
            prereleases=sources.prereleases,
            customised=pip.customised or bool(sources.index_url or extras),
        )
        mirrors = dict(self.vendor_mirrors)
        return with_vendor_settings(merged, sources, self.vendor_indexes, mirrors, user_first=user_first)

    def find_prefix(self, path: str | Path | None, name: str | None) -> Path | None:
        """The absolute `path`, or else where conda keeps the environment `name`. It need not exist."""
        if path or not name:
            return Path(os.path.abspath(os.path.expanduser(path))) if path else None
        if self.platform is None:
            raise Refusal.of(Code.USAGE, "Environment names need conda.", "Give the path with -p.")
        from conda.base.context import context, determine_target_prefix
        from conda.exceptions import CondaError

        try:
            return Path(determine_target_prefix(context, Namespace(name=name)))
        except CondaError as error:
            hint = "Choose another name, or use -p."
            raise Refusal.of(Code.INVALID_PREFIX, str(error).strip(), hint) from error


@contextmanager
def overriding(**values: object) -> Iterator[None]:
    """Change conda's settings for a block. In conda 25.7, `context._override` freezes them afterwards."""
    from conda.base.context import context

    shadowing = vars(context)
    before = {name: shadowing[name] for name in values if name in shadowing}
    shadowing.update(values)
    try:
        yield
    finally:
        for name in values:
            shadowing.pop(name, None)
        shadowing.update(before)
