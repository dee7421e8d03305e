"""A real Jupyter client, on the tests' own Python."""

import sys

_CLIENT = """
import contextlib, queue, sys
from jupyter_client.manager import start_new_kernel

manager, client = start_new_kernel(kernel_name=sys.argv[1], startup_timeout=300)
try:
    # Short sleeps, since a signal that comes just before a long one, or to another thread, does not end it.
    cell = "import time; print(flush=True); [time.sleep(0.05) for _ in range(6000)]"
    client.execute(cell, stop_on_error=False)
    while client.get_iopub_msg(timeout=300)["msg_type"] != "stream":
        pass
    answer = {}
    while answer.get("msg_type") != "execute_reply":
        manager.interrupt_kernel()  # again, if the kernel has lost it while it flushed
        with contextlib.suppress(queue.Empty):
            answer = client.get_shell_msg(timeout=20)
    assert answer["content"]["ename"] == "KeyboardInterrupt"
    show = lambda message: print(message["content"].get("text", ""), end="")
    reply = client.execute_interactive(sys.argv[2], timeout=300, output_hook=show)["content"]
    assert reply["status"] == "ok", reply
finally:
    client.stop_channels()
    manager.shutdown_kernel(now=True)
"""


def in_kernel(sandbox, name, code, env=None):
    """Start the kernel, interrupt one cell, and return the last line that `code` then prints."""
    done = sandbox.run(sys.executable, "-c", _CLIENT, name, code, env=env, check=True)
    return done.stdout.strip().splitlines()[-1]
