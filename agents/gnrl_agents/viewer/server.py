"""The lifetime of the viser server."""

import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import override

import viser

MAX_PORT = 65535
"""The largest TCP port number."""


class LocalServer(viser.ViserServer):
    """A viser server that never opens a tunnel to viser's public relay, which any client could request."""

    @override
    def request_share_url(self, verbose: bool = True) -> None:
        return None


@contextmanager
def open_server(host: str, port: int) -> Iterator[viser.ViserServer]:
    """Run a server for the duration of a `with` block, which Ctrl-C ends without an exception.

    Raises:
        OSError: If `port` is in use, or `host` is not an address of this machine.
        ValueError: If `port` is out of range.
    """
    _validate_address(host, port)
    server = LocalServer(host=host, port=port, label="gnrl", verbose=False)
    try:
        server.gui.configure_theme(show_logo=False, show_share_button=False)
        server.gui.main_panel.dock_right()
        with suppress(KeyboardInterrupt):
            yield server
    finally:
        server.stop()


def _validate_address(host: str, port: int) -> None:
    """Bind the address once. After a failure viser would try the next 1,000 ports, and then hang."""
    if not 0 <= port <= MAX_PORT:
        raise ValueError(f"port must be from 0 to {MAX_PORT}, not {port}.")
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise OSError(
                f"Port {port} is in use on {host}. Choose another with --port, or --port 0 for any free one."
            ) from error
        raise OSError(
            f"Cannot listen on host {host!r}, port {port}: {error.strerror}. Check --host and --port."
        ) from error
