"""Judges programs in a child process, so that a crash or a hang is only a verdict."""

import logging
import multiprocessing
import os
import pickle
import signal
import warnings

import torch

from conformance.fuzz import judging

_SECONDS = 120


class IsolatedJudge:
    """Call it with a program. Use it in a `with` block, which ends the child."""

    def __init__(self, judge=judging.judge):
        self._judge = judge
        self._child = self._connection = None

    def __call__(self, program):
        if self._child is None:
            context = multiprocessing.get_context("fork")
            self._connection, theirs = context.Pipe()
            self._child = context.Process(target=self._serve, args=(theirs,))
            self._child.start()
            theirs.close()
        # multiprocessing's own pickler would move each tensor to shared memory.
        self._connection.send_bytes(pickle.dumps(program))
        try:
            return self._connection.recv()
        except EOFError:
            self._child.join()
            code, self._child = self._child.exitcode, None
            return judging.Outcome("fails", f"the process ended with {code}", len(program.runs) - 1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._child is not None:
            self._child.kill()
            self._child.join()

    def _serve(self, connection):
        self._connection.close()
        warnings.simplefilter("ignore")
        logging.disable(logging.CRITICAL)
        # Small programs repeat no call, so filling this cache only takes time.
        torch._dynamo.config.fake_tensor_cache_enabled = False
        # Failed captures print whole graphs.
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        while True:
            program = pickle.loads(connection.recv_bytes())
            signal.alarm(_SECONDS)
            try:
                outcome = self._judge(program)
            except Exception as error:
                # What cannot be judged must not count as right.
                outcome = judging.Outcome("fails", f"judge: {error!r:.300}")
            signal.alarm(0)
            connection.send(outcome)
