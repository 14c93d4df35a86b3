"""Reloads the models on SIGHUP, on a thread of its own."""

import signal
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from clearpane.server.allocator import release_free_memory
from clearpane.server.service import Service

_RELEASE_TIMEOUT_S = 2  # short, because a slow upload that holds a replaced model must not delay a rollback
_RELEASE_POLL_INTERVAL_S = 0.01


class Reloader:
    """Runs one reload at a time. All the signals that arrive during a reload cause one more after it.

    Construct it on the main thread. From then on SIGHUP does not terminate the process, and is queued until `run`.
    """

    def __init__(self) -> None:
        self._signals: SimpleQueue[None] = SimpleQueue()  # `put` is reentrant, so a signal handler may call it
        self._is_stopped = False
        if sys.platform != "win32":
            signal.signal(signal.SIGHUP, lambda *_: self._signals.put(None))

    @contextmanager
    def run(self, service: Service) -> Iterator[None]:
        """Reload the models of `service` after each SIGHUP. On exit, wait up to its `timeout_s` for a reload."""
        thread = threading.Thread(target=self._handle_signals, args=(service,), name="reloader", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._is_stopped = True
            self._signals.put(None)
            thread.join(service.settings.timeout_s)

    def _handle_signals(self, service: Service) -> None:
        while True:
            self._signals.get()
            while not self._signals.empty():
                self._signals.get()
            if self._is_stopped:
                return
            _reload_and_release_memory(service)


def _reload_and_release_memory(service: Service) -> None:
    old_models = [weakref.ref(model) for model in service.registry]
    if service.reload_models():
        deadline_s = time.monotonic() + _RELEASE_TIMEOUT_S
        while any(reference() for reference in old_models) and time.monotonic() < deadline_s:
            time.sleep(_RELEASE_POLL_INTERVAL_S)
    release_free_memory()  # glibc keeps a freed model's pages, so resident memory would grow
