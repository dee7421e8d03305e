"""Which vendors' indexes a plan may consult, and why the others were left out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from conda_gpuenv.catalog.frameworks import Framework, Vendor
from conda_gpuenv.catalog.lookup import known_builds
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.indexes.vendors import serves_pypi
from conda_gpuenv.models.findings import Code, Finding, Refusal, note, warning
from conda_gpuenv.models.plan import NoSolution
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.models.versions import numbers


class VendorAccess:
    def __init__(self, spec: Spec, network: Network, platform: str, *, enabled: bool) -> None:
        self._spec, self._network, self._platform, self._enabled = spec, network, platform, enabled
        self.unreachable: dict[str, Finding] = {}  # why a vendor is left out, by its key

    def may_ask(self, vendor: Vendor, name: str) -> bool:
        """Whether to look for the project `name` there. A private index turns off those without a mirror."""
        settings = self._network.settings
        if not self._enabled or vendor.key in self.unreachable:
            return False
        is_allowed = settings.ask_vendors or not settings.customised or vendor.key in settings.vendor_mirrors
        return is_allowed or serves_pypi(self._network, name)

    def for_framework(self, framework: Framework) -> Sequence[Vendor]:
        """The vendors to ask. If a private index turns all of them off, note what the plan may miss."""
        vendors = [vendor for vendor in framework.vendor if self.may_ask(vendor, framework.wheels[0].name)]
        keys = [vendor.key for vendor in framework.vendor]
        if self._enabled and keys and not vendors and self.unreachable.keys().isdisjoint(keys):
            self.unreachable[keys[0]] = self._private_index_note(framework)
        return vendors

    def give_up(self, vendor: str, refusal: Refusal) -> None:
        message = f"The vendor index {vendor} was not consulted. {refusal.findings[0].message}"
        hint = (
            f'Name a mirror, as sources.vendor-indexes.{vendor} = "URL" or under '
            "plugins.gpuenv_vendor_mirrors in .condarc, or set sources.vendor-indexes = false."
        )
        if self._spec.kind != "spec":
            hint = f"{self._spec.vendor_switch(False)}, or name a mirror in plugins.gpuenv_vendor_mirrors."
        self.unreachable[vendor] = warning(Code.SOURCE_UNREACHABLE, message, hint)

    @contextmanager
    def reading(self, vendor: str) -> Iterator[None]:
        """If the block fails, give the vendor up and raise NoSolution. With no vendor, a Refusal passes."""
        if vendor not in self.unreachable:
            try:
                yield
                return
            except Refusal as refusal:
                if not vendor:
                    raise
                self.give_up(vendor, refusal)
        reason = self.unreachable[vendor]
        raise NoSolution.of(reason.code, reason.message, reason.hint)

    def _private_index_note(self, framework: Framework) -> Finding:
        message = (
            f"The vendor indexes of {framework.title} were not consulted, because your package index "
            "is not a mirror of PyPI."
        )
        builds = [
            build
            for build in known_builds(framework.name)
            if build.source == "vendor" and build.platform == self._platform and build.cuda
        ]
        if builds:
            newest = max((build.version for build in builds), key=numbers)
            cudas = sorted({build.cuda or "" for build in builds}, key=numbers)
            message += f" They hold releases up to {newest} or later, for CUDA {cudas[0]} to {cudas[-1]}."
        return note(message, f"{self._spec.vendor_switch(True)}, or name a mirror of them.")
