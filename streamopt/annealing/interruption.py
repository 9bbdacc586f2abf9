"""Let Ctrl-C end a compiled sweep, which Python cannot break into."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from streamopt.support.arrays import Floats
from streamopt.support.threads import in_background, thread_count, threads

Result = TypeVar("Result")

_PROMPT = 0.1
"""Seconds that Ctrl-C may wait. Handing longer work to a thread costs nothing that shows."""


class Interruptible:
    """Runs work that may be slow on another thread, so that the main one can take signals.

    The work gets an array of one number, and must end soon once that is not zero.
    """

    seconds_per_move = np.inf

    def run(self, work: Callable[[Floats], Result], moves: int) -> Result:
        halt, began, count = np.zeros(1), time.perf_counter(), thread_count()

        def aside() -> Result:
            with threads(count):
                return work(halt)

        is_quick = self.seconds_per_move * moves < _PROMPT
        if is_quick or threading.current_thread() is not threading.main_thread():
            result = work(halt)
        else:
            from concurrent.futures import wait

            try:
                future = in_background(aside)
                while not future.done():
                    wait([future], _PROMPT)  # On Windows, a wait with no limit ignores Ctrl-C.
            finally:
                halt[0] = 1
            result = future.result()
        self.seconds_per_move = (time.perf_counter() - began) / moves
        return result
