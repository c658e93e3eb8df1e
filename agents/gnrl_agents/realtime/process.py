"""A child process that exchanges messages without blocking, and that exits when its parent does.

This file is also the child's script. It imports nothing slow, so the child watches its parent from the start.
`multiprocessing` would run the user's main script again, and leaves its children running after SIGKILL.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import IO, Any

import cloudpickle

CHILD_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
}
"""The child uses one core, and glibc keeps its freed memory, which avoids page faults on reallocation."""


class Channel:
    """One end of a message stream. Threads do the I/O, so `send` never blocks.

    Args:
        reader: The stream from the other end.
        writer: The stream to the other end.
        on_close: Called from a thread when the other end has closed.
    """

    def __init__(self, reader: IO[bytes], writer: IO[bytes], on_close: Callable[[], object]) -> None:
        self._inbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        Thread(target=self._read_messages, args=(reader, on_close), daemon=True).start()
        Thread(target=self._write_messages, args=(writer,), daemon=True).start()

    def send(self, message: object) -> None:
        """Queue `message`, which may contain lambdas. It is dropped if the other end has closed."""
        self._outbox.put(cloudpickle.dumps(message))

    def receive(self, timeout: float | None = None) -> Any:
        """Return the next message, or None after `timeout` seconds. A timeout of None has no limit.

        Raises:
            EOFError: If the other end has closed, and all its messages were received.
        """
        try:
            payload = self._inbox.get(timeout=None if timeout is None else max(timeout, 0))
        except Empty:
            return None
        if payload is None:
            self._inbox.put(None)
            raise EOFError
        return pickle.loads(payload)

    def _read_messages(self, reader: IO[bytes], on_close: Callable[[], object]) -> None:
        with reader, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self._inbox.put(pickle.load(reader))
        self._inbox.put(None)
        self._outbox.put(None)
        on_close()

    def _write_messages(self, writer: IO[bytes]) -> None:
        with suppress(OSError), writer:
            for payload in iter(self._outbox.get, None):
                pickle.dump(payload, writer)
                writer.flush()


class ChildProcess(Channel):
    """Runs `function` in a new interpreter, with the other end of this channel as its argument.

    Attributes:
        process: The child.
    """

    def __init__(self, function: Callable[[Channel], object]) -> None:
        payload = cloudpickle.dumps(function)
        self.process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | CHILD_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            # Ctrl-C then reaches only the parent, which stops the child.
            process_group=0,
        )
        assert self.process.stdin is not None and self.process.stdout is not None
        super().__init__(self.process.stdout, self.process.stdin, self.process.wait)
        self._outbox.put(payload)

    def close(self) -> None:
        """Kill the child, and wait until it has exited."""
        self.process.kill()
        self.process.wait()


def run_child() -> None:
    """Run the function that the parent sends, and exit as soon as the parent's end of stdin closes."""
    reader = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    writer = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    # Anything that the function prints must stay out of the message stream.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = sys.stderr
    channel = Channel(reader, writer, lambda: os._exit(0))
    channel.receive()(channel)


if __name__ == "__main__":
    run_child()
