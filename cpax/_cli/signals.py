"""Stopping at once on Ctrl-C, SIGTERM or SIGHUP, and leaving no half-written output.

Python runs a signal handler only between its own steps, so not while XLA compiles, and on exit it
waits for running programs. So a thread watches for the signal too, and the process ends abruptly.
"""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

_WORDS: dict[int, str] = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated"}
if hasattr(signal, "SIGHUP"):
    _WORDS[signal.SIGHUP] = "hangup"

# Held while outputs are written. A signal then unwinds the writer, which removes its files.
writing = threading.RLock()


class _Stopped(BaseException):
    pass


class _HandlerState:
    """Only the main thread accesses this, since Python runs signal handlers there."""

    is_deferring = False
    signal_number: int | None = None  # The first signal that was received.


@contextmanager
def defer_signals() -> Iterator[None]:
    """Run a critical section to its end, and only then unwind for a signal that it received."""
    _HandlerState.is_deferring = True
    try:
        yield
    finally:
        _HandlerState.is_deferring = False
    if _HandlerState.signal_number is not None:
        raise _Stopped(_HandlerState.signal_number)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    wakeup = signal.set_wakeup_fd(sender.fileno())
    heeded = [number for number in _WORDS if signal.getsignal(number) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, _unwind) for number in heeded}
    threading.Thread(target=_watch, args=[receiver], daemon=True).start()
    try:
        yield
    except _Stopped as stop:
        _exit(*stop.args)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(wakeup)
        sender.close()


def _unwind(number: int, _: object) -> None:
    if _HandlerState.signal_number is None:  # A second signal must not abort the cleanup.
        _HandlerState.signal_number = number
        if not _HandlerState.is_deferring:
            raise _Stopped(number)


def _watch(receiver: socket.socket) -> None:
    with receiver:
        while numbers := receiver.recv(1):
            if numbers[0] in _WORDS:
                _exit(numbers[0])


def _exit(number: int) -> NoReturn:
    writing.acquire()  # Never released, so only one thread gets past it.
    with suppress(OSError):
        print("cpax:", _WORDS[number], file=sys.stderr, flush=True)
    os._exit(128 + number)
