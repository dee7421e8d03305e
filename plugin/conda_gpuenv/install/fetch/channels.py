"""Downloads from conda channels, with conda's own mirrors, proxies, certificates and credentials."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import requests

from conda_gpuenv.credentials import conceal, for_conda
from conda_gpuenv.indexes.download import Advance, Checksum, download
from conda_gpuenv.indexes.network import Network, answer, not_cached, with_credentials
from conda_gpuenv.models.findings import Finding, Refusal
from conda_gpuenv.models.plan import CondaPackage

_GATEWAY_ERRORS = (502, 504)  # temporary, but conda does not retry them


def _folders(channel: Any, subdir: str) -> list[str]:
    """Return the URLs of a channel's subdir: several for a name such as `defaults`."""
    from conda.models.channel import Channel

    if "${" in str(channel):
        return [f"{conceal(str(channel))}/{subdir}"]
    urls = Channel(channel).urls(with_credentials=True, subdirs=(subdir, "noarch"))
    return [conceal(url) for url in dict.fromkeys(urls) if url.endswith(f"/{subdir}")]


def _configured(subdir: str) -> list[str]:
    from conda_gpuenv.resolve.conda.channel_policy import configured_channels

    return [folder for channel in configured_channels() for folder in _folders(channel, subdir)]


def _short_name(folder: str) -> str:
    return folder.split("/")[-2]


def _urls(package: CondaPackage) -> list[str]:
    """Where the package may be, the user's own mirrors first."""
    if package.url:
        return [package.url]
    own, configured = _folders(package.channel, package.subdir), _configured(package.subdir)
    if not set(own) & set(configured):
        # Many users list a mirror's URL, such as https://mirror.example/conda-forge, as their channel.
        own = [folder for folder in configured if _short_name(folder) in map(_short_name, own)] + own
    return [f"{folder}/{package.filename}" for folder in own]


def package_url(package: CondaPackage) -> str:
    """The URL from which this user gets the package, without its secrets."""
    return _urls(package)[0]


def check_locked_channels(packages: Iterable[CondaPackage]) -> None:
    """Raise a Refusal if conda forbids a locked package's channel. The planner has checked the others."""
    by_channel = {package.channel: package for package in packages if not package.url}
    if by_channel:
        from conda_gpuenv.resolve.conda.channel_policy import check_channels

        check_channels(_channel_of(package_url(package)) for package in by_channel.values())


def _channel_of(url: str) -> str:
    return url.rsplit("/", 2)[0]


def channels_for_conda(channels: Iterable[str]) -> tuple[str, ...]:
    """Channels for conda's own solver, which prints and records them: they hold no credentials."""
    return tuple(for_conda(conceal(channel)) for channel in channels)


@contextmanager
def credentials_for_conda() -> Iterator[None]:
    """Within the block, conda's requests to `channels_for_conda` get their credentials."""
    from conda.gateways.connection.session import CondaSession

    prepare = CondaSession.prepare_request

    def prepare_with_credentials(session: Any, request: Any) -> Any:
        request.url = with_credentials(request.url)
        return prepare(session, request)

    # An authentication plugin could do this, but would displace the one that the user has set for a channel.
    CondaSession.prepare_request = prepare_with_credentials
    try:
        yield
    finally:
        CondaSession.prepare_request = prepare


def checksum(package: CondaPackage) -> Checksum:
    return Checksum(package.md5, "md5") if package.md5 and not package.sha256 else Checksum(package.sha256)


def _get(
    network: Network, url: str, headers: Mapping[str, str], accept: Iterable[int] = ()
) -> requests.Response:
    from conda.base.context import context
    from conda.gateways.connection.download import disable_ssl_verify_warning
    from conda.gateways.connection.session import get_session

    if network.settings.offline or context.offline:
        raise not_cached(url)
    if not context.ssl_verify:
        disable_ssl_verify_warning()
    opened = with_credentials(url)
    session = get_session(opened)
    send = partial(
        session.get,
        opened,
        headers=headers,
        stream=True,
        proxies=session.proxies,
        timeout=(context.remote_connect_timeout_secs, context.remote_read_timeout_secs),
    )
    for attempt in range(context.remote_max_retries):
        response = answer(url, send, (*accept, *_GATEWAY_ERRORS))
        if response.status_code not in _GATEWAY_ERRORS:
            return response
        response.close()
        time.sleep(context.remote_backoff_factor * 2**attempt)
    return answer(url, send, accept)


def download_package(network: Network, package: CondaPackage, target: Path, advance: Advance) -> None:
    from conda_gpuenv.resolve.conda.channel_policy import check_channels

    _configured(package.subdir)  # conceals the credentials that .condarc gives
    failures: list[Finding] = []
    for url in dict.fromkeys(_urls(package)):
        try:
            if failures:  # the mirror lacks it, and the channel behind the mirror may be forbidden
                check_channels([_channel_of(url)])
            download(partial(_get, network), url, target, checksum(package), advance)
            return
        except Refusal as refusal:
            failures += refusal.findings
    raise Refusal(*failures)
