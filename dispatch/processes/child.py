"""Calls a function in a long-lived child process, so that a crash or a hang costs only the call."""

import contextlib
import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import IO, Any

import cloudpickle

from dispatch.processes import serving

QUIET_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1"}

# Starting may import a large framework on a busy machine.
START_SECONDS = 180.0


class CallError(RuntimeError):
    """The function raised in the child. The message names the exception."""


class DeathError(CallError):
    """The child crashed, or was ended for overrunning its time limit."""

    def __init__(self, message: str, overran: bool = False) -> None:
        super().__init__(message)
        self.overran = overran


class Child:
    """A function that runs in another process, which starts on first use and after each death.

    The process is a fresh interpreter. A function that cannot be carried to one, such as a closure
    over a device handle, runs in a fork of this process instead. So does any function with
    `prefers_fork`, where there are forks: that saves importing torch again.
    """

    def __init__(self, function: Callable[..., Any], prefers_fork: bool = False) -> None:
        self._function, self._prefers_fork = function, prefers_fork
        self._process: _Process | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Child, (self._function,)

    @property
    def is_running(self) -> bool:
        """Whether the next call finds a process. A fork does not share its parent's."""
        return self._process is not None and self._process.owner == os.getpid()

    def call(self, *arguments: Any, seconds: float | None) -> Any:
        """Return the function's result, or raise a CallError."""
        with self._lock:
            if not self.is_running:
                self._process = _start(self._function, self._prefers_fork)
            assert self._process is not None
            try:
                succeeded, result = self._process.ask((arguments, seconds), seconds)
            except BaseException:
                # After an interrupt too, or the next call would be given this call's answer.
                self.close()
                raise
        if not succeeded:
            raise CallError(result)
        return result

    def close(self) -> None:
        """End the process, if there is one."""
        if self._process is not None:
            self._process.end()
        self._process = None


class _Process:
    """A running child, which ends when this object is collected or the interpreter exits."""

    def __init__(
        self, pid: int, wait: Callable[[], int], requests: IO[bytes], answers: IO[bytes]
    ) -> None:
        self.owner, self._pid = os.getpid(), pid
        self._requests, self._answers = requests, answers
        self.end = weakref.finalize(self, _end, self.owner, pid, wait, (requests, answers))

    def ask(self, message: object | None, seconds: float | None) -> tuple[bool, Any]:
        """Send a message, if there is one, and wait for an answer."""
        overran = threading.Event()

        def stop() -> None:
            overran.set()
            _kill(self._pid)

        timer = threading.Timer(threading.TIMEOUT_MAX if seconds is None else seconds, stop)
        timer.daemon = True
        timer.start()
        try:
            if message is not None:
                serving.send(self._requests, message)
            answer: tuple[bool, Any] = pickle.load(self._answers)
        except (EOFError, OSError, pickle.UnpicklingError):
            answer = False, _DEAD
        finally:
            timer.cancel()
            timer.join()
        if overran.is_set():
            self.end()
            raise DeathError(f"it gave no answer within {seconds:g} seconds", overran=True)
        if answer[1] is _DEAD:
            if (code := self.end() or 0) == -serving.OUT_OF_TIME:
                raise DeathError("it used up its processor time", overran=True)
            raise DeathError(f"it crashed ({_describe_exit(code)})")
        return answer


_DEAD = object()


def _start(function: Callable[..., Any], prefers_fork: bool) -> _Process:
    if prefers_fork and hasattr(os, "fork"):
        return _fork(function)
    try:
        pickled = cloudpickle.dumps(function)
    except Exception as error:
        obstacle = serving.describe(error)
    else:
        process = _spawn()
        started, obstacle = process.ask((sys.path, pickled), START_SECONDS)
        if started:
            return process
        process.end()
    if not hasattr(os, "fork"):
        raise TypeError(f"cannot send {function!r} to a child process: {obstacle}")
    return _fork(function)


def _spawn() -> _Process:
    # -P keeps the script's folder off the path, where our openvino.py would hide the real one.
    process = subprocess.Popen(
        [sys.executable, "-P", serving.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, **QUIET_ENVIRONMENT},
        start_new_session=True,
    )
    assert process.stdin is not None and process.stdout is not None
    return _Process(process.pid, process.wait, process.stdin, process.stdout)


def _fork(function: Callable[..., Any]) -> _Process:
    (their_requests, requests), (answers, their_answers) = os.pipe(), os.pipe()
    with warnings.catch_warnings():
        # Python warns that a fork of several threads may deadlock. The time limit covers that.
        warnings.simplefilter("ignore", DeprecationWarning)
        pid = os.fork()
    if pid == 0:
        try:
            os.setsid()
            os.close(requests)
            os.close(answers)
            os.environ.update(QUIET_ENVIRONMENT)
            faulthandler.disable()
            serving.silence()
            serving.serve(function, os.fdopen(their_requests, "rb"), os.fdopen(their_answers, "wb"))
        finally:
            os._exit(0)
    os.close(their_requests)
    os.close(their_answers)

    def wait() -> int:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    process = _Process(pid, wait, os.fdopen(requests, "wb"), os.fdopen(answers, "rb"))
    process.ask(None, START_SECONDS)
    return process


def _kill(pid: int) -> None:
    """End a child, and with it any program that the runtime started."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.kill(pid, signal.SIGKILL)
            os.killpg(pid, signal.SIGKILL)


def _end(owner: int, pid: int, wait: Callable[[], int], pipes: tuple[IO[bytes], ...]) -> int:
    if owner != os.getpid():
        return 0
    _kill(pid)
    for pipe in pipes:
        with contextlib.suppress(OSError):
            pipe.close()
    try:
        return wait()
    except ChildProcessError:
        return 0


def _describe_exit(code: int) -> str:
    return (signal.strsignal(-code) or f"signal {-code}") if code < 0 else f"exit status {code}"
