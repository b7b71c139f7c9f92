"""The loop that a child process runs. It imports nothing heavy, so that a child starts quickly."""

import contextlib
import faulthandler
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from typing import IO, Any

# The parent ends a child that overruns. This later limit is for a child whose parent has died.
_SPARE_SECONDS = 10
# The signal that ends a process which is past its `limited` time. Windows has none.
OUT_OF_TIME = getattr(signal, "SIGPROF", 0x7FFF)


def main() -> None:
    """Take the parent's import path and function from standard input, and serve its calls."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    silence()
    sys.path[:], pickled = pickle.load(requests)
    try:
        function = pickle.loads(pickled)
    except Exception as error:
        send(answers, (False, describe(error)))
    else:
        serve(function, requests, answers)


def serve(function: Callable[..., Any], requests: IO[bytes], answers: IO[bytes]) -> None:
    """Answer each call with (True, result) or (False, error), until the parent closes the pipe."""
    send(answers, (True, None))
    while True:
        try:
            arguments, seconds = pickle.load(requests)
        except EOFError:
            return
        if seconds is not None:
            faulthandler.dump_traceback_later(seconds + _SPARE_SECONDS, exit=True, file=2)
        try:
            answer = pickle.dumps((True, function(*arguments)))
        except Exception as error:
            answer = pickle.dumps((False, describe(error)))
        faulthandler.cancel_dump_traceback_later()
        answers.write(answer)
        answers.flush()


def send(pipe: IO[bytes], message: object) -> None:
    """Write one message whole."""
    pickle.dump(message, pipe)
    pipe.flush()


def silence() -> None:
    """Keep a runtime's output from the pipes and the user, and its crashes from dumping core."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@contextlib.contextmanager
def limited(seconds: float, gigabytes: int) -> Iterator[None]:
    """In a child, bound a block's memory and its processor time, however busy the machine is."""
    if sys.platform == "win32":
        yield
        return
    import resource

    before = resource.getrlimit(resource.RLIMIT_DATA)
    with contextlib.suppress(ValueError, OSError):  # The process may have a lower limit already.
        resource.setrlimit(resource.RLIMIT_DATA, (gigabytes << 30, before[1]))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_DATA, before)


def describe(error: BaseException) -> str:
    """Name an exception with its message. The exception itself may not survive pickling."""
    return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    main()
