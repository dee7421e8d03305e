"""HTTP with the user's pip settings. URLs carry no secrets until the moment of the request."""

from __future__ import annotations

import codecs
import ssl
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import requests
import truststore
from requests.adapters import HTTPAdapter
from urllib3.exceptions import ConnectTimeoutError, InvalidHeader, MaxRetryError, ReadTimeoutError
from urllib3.util import Retry

from conda_gpuenv.credentials import MASK, URL_IN_REQUIREMENT, UnsetVariable, conceal, redact, reveal
from conda_gpuenv.indexes.settings import IndexSettings
from conda_gpuenv.models.findings import Code, Refusal, printable

_LOGIN_HINT = "A proxy or the network may want you to log in. Do so, then run the same command again."
_HINTS = {
    401: "Check the user name and password in the URL or in .netrc.",
    403: "Check that your account may read it.",
    404: "Check the URL; a mirror may not hold this file yet.",
    407: "Check the proxy's user name and password.",
    429: "The server limits requests. Wait a little, then run the same command again.",
    511: _LOGIN_HINT,
}
_LONGEST_WAIT_SECONDS = 30
_SILENCE_SECONDS = 45  # a server that stays silent is asked again only while the waits add up to less
_DEFAULT_HINT = "Check the network, proxy and mirror settings, then run the same command again."
_CERTIFICATE_HINT = (
    "Add its issuer to the system's certificates, or set pip's `cert` and conda's `ssl_verify`."
)
# Debian's, Red Hat's and SUSE's. On Linux truststore reads only OpenSSL's own bundle, which conda replaces.
_LINUX_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
)


def local_path(url: str) -> Path | None:
    """The file that a path or a file: URL names, or None for any other URL."""
    if url.startswith("file:"):
        return Path(url2pathname(urlsplit(url).path))
    return None if "://" in url or url.startswith("${") else Path(url)


def unreachable(url: str, reason: str, hint: str = _DEFAULT_HINT) -> Refusal:
    return Refusal.of(Code.SOURCE_UNREACHABLE, f"{redact(url)} cannot be read: {reason}.", hint)


def login_page(url: str) -> Refusal:
    return unreachable(url, "the answer is a web page, such as a login page", _LOGIN_HINT)


def is_web_page(start: bytes) -> bool:
    """Whether a file begins as HTML does. No package, listing of a channel or recipe does."""
    return start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<")


def with_credentials(url: str) -> str:
    """The URL with its secrets put back, for a request or for conda, uv, pip or git."""
    try:
        return reveal(url)
    except UnsetVariable as unset:
        message = f"{url} needs the environment variable {unset}, which is not set."
        hint = f"Set {unset}, then run the same command again."
        raise Refusal.of(Code.SOURCE_UNREACHABLE, message, hint) from None


def requirement_with_credentials(line: str) -> str:
    return URL_IN_REQUIREMENT.sub(lambda url: with_credentials(url[0]), line, count=1)


def describe_failure(error: requests.RequestException) -> str:
    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate is not trusted"
    if isinstance(error, requests.exceptions.ProxyError):
        return "the proxy refused"
    return "it timed out" if "timed out" in str(error).lower() else "the connection failed"


def answer(url: str, send: Callable[[], requests.Response], accept: Iterable[int] = ()) -> requests.Response:
    """Return `send()`. Raise a Refusal if it fails, or gets an error status outside `accept`."""
    try:
        response = send()
    except requests.RequestException as error:
        hint = _CERTIFICATE_HINT if isinstance(error, requests.exceptions.SSLError) else _DEFAULT_HINT
        raise unreachable(url, describe_failure(error), hint) from None
    status = response.status_code
    if status >= 400 and status not in accept:
        response.close()
        reason, hint = f"HTTP {status} {response.reason}", _HINTS.get(status, _DEFAULT_HINT)
        if status in (429, 503) and (wait := response.headers.get("Retry-After")):
            reason += f" (Retry-After: {printable(wait)})"
        if MASK in with_credentials(url):
            hint = "A lock holds no token. Write it as ${NAME} in the spec, and lock again."
        raise unreachable(url, reason, hint)
    return response


def not_cached(url: str) -> Refusal:
    return unreachable(url, "it is not cached", "Run the command once without --offline.")


def read_only_cache(folders: Iterable[str]) -> Refusal:
    message = f"conda's package cache cannot be written: {', '.join(folders)}."
    hint = "Put a folder of yours first in CONDA_PKGS_DIRS, or under pkgs_dirs in .condarc."
    return Refusal.of(Code.INVALID_FILE, message, hint)


class _BoundedRetry(Retry):
    """Waits as long as Retry-After asks, unless that would look like a hang. So do many timeouts."""

    timeouts_left = 0

    def increment(self, *arguments: Any, **options: Any) -> Any:
        response = options.get("response")
        try:
            is_too_long = response and (self.get_retry_after(response) or 0) > _LONGEST_WAIT_SECONDS
        except InvalidHeader:
            is_too_long = True
        timed_out = type(options.get("error")) in (ConnectTimeoutError, ReadTimeoutError)
        if is_too_long or (timed_out and not self.timeouts_left):  # urllib3 then returns any response
            raise MaxRetryError(options["_pool"], "", options.get("error"))
        retry = super().increment(*arguments, **options)
        retry.timeouts_left = self.timeouts_left - timed_out
        return retry


def tries_in_silence(timeout: float) -> int:
    return max(1, int(_SILENCE_SECONDS // max(timeout, 15)))


def linux_bundle() -> str | None:
    """The file in which this Linux keeps the system's certificates."""
    return next((bundle for bundle in _LINUX_BUNDLES if Path(bundle).is_file()), None)


class _SystemTrustAdapter(HTTPAdapter):
    """Trusts the system's certificates, besides the bundle that requests is given."""

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        self._context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if bundle := linux_bundle():
            self._context.load_verify_locations(bundle)
        super().init_poolmanager(*arguments, ssl_context=self._context, **options)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, ssl_context=self._context, **options)


def _new_session(retries: int, timeout: float, verified: bool) -> requests.Session:
    retry = _BoundedRetry(
        retries, backoff_factor=0.25, status_forcelist=(429, 500, 502, 503, 504), raise_on_status=False
    )
    retry.timeouts_left = tries_in_silence(timeout) - 1
    session = requests.Session()
    adapter = _SystemTrustAdapter if verified else HTTPAdapter
    for scheme in ("http://", "https://"):
        session.mount(scheme, adapter(max_retries=retry, pool_maxsize=32))
    return session


class Network:
    def __init__(self, settings: IndexSettings) -> None:
        self.settings = settings.with_urls(conceal)
        self.pages: dict[str, Any] = {}  # each listing is read once a run
        self._session = cache(_new_session)

    def get(
        self,
        url: str,
        headers: Mapping[str, str] | None = None,
        *,
        accept: Iterable[int] = (),
        within: float | None = None,
    ) -> requests.Response:
        """Return a streamed response, or raise a Refusal as `answer` does. `within` means one short try."""
        if self.settings.offline:
            raise not_cached(url)
        opened = with_credentials(url)
        try:
            parts = urlsplit(opened)
        except ValueError:
            raise unreachable(url, "it is not a valid URL", "Correct it.") from None
        trusted = {parts.netloc.rpartition("@")[2], parts.hostname} & set(self.settings.trusted_hosts)
        # requests encodes a login as Latin-1, so this sends the URL's own bytes.
        login = (unquote(parts.username or "", "latin-1"), unquote(parts.password or "", "latin-1"))
        proxy = self.settings.proxy
        retries = 0 if within else self.settings.retries
        send = partial(
            self._session(retries, self.settings.timeout, parts.scheme == "https" and not trusted).get,
            opened,
            headers=headers,
            stream=True,
            auth=login if any(login) else None,  # given outright, it outranks .netrc
            timeout=within or self.settings.timeout,
            verify=False if trusted else self.settings.cert or True,
            cert=self.settings.client_cert,
            proxies={"http": proxy, "https": proxy} if proxy else None,
        )
        response = answer(url, send, accept)
        if response.status_code == 206 and response.headers.get("Content-Length") == "1":
            with suppress(requests.RequestException):
                _ = response.content  # closed unread, a probe would take its connection with it
        return response
