"""Stops Python code in this process that does not end, such as a model's loop at a made-up size."""

import contextlib
import ctypes
import threading
from collections.abc import Iterator


class _Interrupt(BaseException):
    """Not an Exception, so that a model's own `except Exception` lets it through."""


@contextlib.contextmanager
def limited_to(seconds: float) -> Iterator[None]:
    """Raise a TimeoutError if the block takes longer. A call into C is not cut short."""
    thread, lock, is_inside = ctypes.c_ulong(threading.get_ident()), threading.Lock(), True

    def interrupt() -> None:
        with lock:
            if is_inside:
                # A signal would reach only the main thread.
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_Interrupt))

    timer = threading.Timer(seconds, interrupt)
    timer.daemon = True
    timer.start()
    try:
        try:
            yield
        finally:
            with lock:
                is_inside = False
            timer.cancel()
    except _Interrupt:
        raise TimeoutError(f"it gave no answer within {seconds:.0f} seconds") from None


def for_trial(seconds_of_example: float) -> float:
    """Return the time that a run at other sizes may take, given the example's."""
    return 5 + 40 * seconds_of_example
