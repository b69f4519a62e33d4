"""Makes Ctrl-C end a command promptly and quietly, whatever it is doing.

Python raises KeyboardInterrupt only between its own instructions. A compiler or a linear solve can
run for many seconds without one, and libraries swallow the exception or turn it into another.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

STATUS = 130
PATIENCE = 0.5  # seconds for native code to return, so that a command can save what it has
_SHOW_CURSOR = b"\x1b[?25h\n"  # a progress bar hides it


@contextlib.contextmanager
def ending_promptly() -> Iterator[None]:
    heard = threading.Event()

    def interrupt(*_: Any) -> None:
        if heard.is_set():  # a second one waits for nothing
            _quit()
        heard.set()
        raise KeyboardInterrupt

    def swallowed(unraisable: Any) -> None:
        if heard.is_set():
            _quit()
        earlier_hook(unraisable)

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    listener, speaker = socket.socketpair()
    speaker.setblocking(False)
    threading.Thread(target=_watch, args=(listener, heard), daemon=True).start()
    earlier_hook, sys.unraisablehook = sys.unraisablehook, swallowed
    earlier_descriptor = signal.set_wakeup_fd(speaker.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except (Exception, KeyboardInterrupt):
        if heard.is_set():
            sys.exit(STATUS)
        raise
    finally:
        # After one Ctrl-C, another may come while the process exits.
        signal.signal(
            signal.SIGINT, signal.SIG_DFL if heard.is_set() else signal.default_int_handler
        )
        signal.set_wakeup_fd(earlier_descriptor)
        sys.unraisablehook = earlier_hook
        speaker.close()


def _watch(listener: socket.socket, heard: threading.Event) -> None:
    """The number of each signal arrives here at once, even while the main thread is busy."""
    with listener:
        while numbers := listener.recv(64):
            if signal.SIGINT in numbers and not heard.wait(PATIENCE):
                _quit()


def _quit() -> NoReturn:
    """Outputs take their names only when whole, so nothing needs tidying."""
    if os.isatty(2):
        os.write(2, _SHOW_CURSOR)
    os._exit(STATUS)
