"""conda's rules on which channels may be used: its allowlist, its denylist and its plugins."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout

from conda.base.context import context, validate_channels
from conda.exceptions import ChannelDenied, ChannelNotAllowed, CondaError

from conda_gpuenv.indexes.network import with_credentials
from conda_gpuenv.models.findings import Code, Refusal, redact
from conda_gpuenv.settings import overriding

_context_lock = threading.Lock()


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (ChannelDenied, ChannelNotAllowed) as error:
        setting = "denylist_channels" if isinstance(error, ChannelDenied) else "allowlist_channels"
        message = f"conda's {setting} forbids the channel {redact(error.dump_map()['channel_url'])}."
        hint = "Use another channel. `conda config --show-sources` names the file that forbids this one."
        raise Refusal.of(Code.CHANNEL_NOT_ALLOWED, message, hint) from None
    except CondaError as error:
        message = f"A conda plugin forbids the channels: {redact(str(error).strip())}"
        raise Refusal.of(Code.CHANNEL_NOT_ALLOWED, message, "Do as it says, or use other channels.") from None


def configured_channels() -> tuple[str, ...]:
    """The channels of .condarc. Raise a Refusal if conda's lists forbid one."""
    with _context_lock, _refusing():
        return tuple(context.channels)


def check_channels(channels: Iterable[str]) -> None:
    """Raise a Refusal if `conda create` would refuse these channels. A plugin may prompt."""
    channels = tuple(dict.fromkeys(channels))
    if context.allowlist_channels or context.denylist_channels:
        with _refusing():
            validate_channels(tuple(map(with_credentials, channels)))
    # conda-anaconda-tos reads context.channels in a pre-command hook, which no subcommand triggers.
    # conda has no public way to set them, and stdout may be carrying our JSON.
    with _context_lock, _refusing(), overriding(_channels=channels), redirect_stdout(sys.stderr):
        for hook in context.plugin_manager.get_hook_results("pre_commands"):
            if "create" in hook.run_for and not hook.name.startswith("gpuenv"):
                hook.action("create")
