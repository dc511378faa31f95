"""Times and errors on a GPU, against PyTorch and float64: `python -m benchmarks gpu`.

Each case runs in a worker process, which is replaced if it crashes or times out. Without a GPU the
same cases run at reduced sizes, as a test of this command.
"""

import concurrent.futures
import multiprocessing
import os
import sys
import time

import jax

from ..common import table

TOTAL_SECONDS, CASE_SECONDS = 280, 90


class Worker:
    """One process for all cases, since processes that share a GPU slow each other's compilation."""

    def __init__(self, total_seconds, case_seconds):
        self.deadline, self.case_seconds = time.monotonic() + total_seconds, case_seconds
        self.executor = None

    def run_case(self, function, *args):
        """The result of `function(*args)`. Raises TimeoutError, or what the function raised."""
        timeout = min(self.deadline - time.monotonic(), self.case_seconds)
        if timeout <= 0:
            raise TimeoutError("the time limit of the whole run has passed")
        if self.executor is None:
            context = multiprocessing.get_context("spawn")
            self.executor = concurrent.futures.ProcessPoolExecutor(1, context)
            self.process_id = self.executor.submit(os.getpid).result()
        try:
            return self.executor.submit(function, *args).result(timeout)
        except BaseException:
            self.stop_process()  # After a CUDA error, every later call in that process fails too.
            raise

    def stop_process(self):
        if self.executor is not None:
            for child in multiprocessing.active_children():
                if child.pid == self.process_id:
                    child.kill()  # Unlike `os.kill`, this accepts a process that has just exited.
            self.executor.shutdown()
            self.executor = None


def describe_error(error):
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def write_table(worker, title, columns, cases):
    """Print each case's rows as it finishes, and return the number of failures.

    A case is a label, a function and its arguments. The function returns pairs of a row's cells
    and whether that row passed.
    """
    write_row, num_failures = table(title, *columns, "Result"), 0
    for label, function, *args in cases:
        try:
            rows = worker.run_case(function, *args)
        except Exception as error:
            write_row(label, *[""] * (len(columns) - 1), f"FAILED: {describe_error(error)}")
            num_failures += 1
            continue
        for cells, has_passed in rows:
            write_row(*cells, "ok" if has_passed else "FAILED")
            num_failures += not has_passed
    return num_failures


def main():
    from . import accuracy, timing

    is_reduced = jax.default_backend() == "cpu"
    worker = Worker(3_600, 600) if is_reduced else Worker(TOTAL_SECONDS, CASE_SECONDS)
    try:
        num_failures = sum(
            write_table(worker, module.TITLE, module.COLUMNS, cases)
            # In order of importance, since the time limit may cut the run short.
            for module, cases in [
                (timing, timing.FIT_CASES),
                (accuracy, accuracy.FIT_CASES),
                (timing, timing.GRADIENT_CASES),
                (accuracy, accuracy.OTHER_CASES),
            ]
        )
    finally:
        worker.stop_process()
    if num_failures:
        sys.exit(f"{num_failures} of the rows failed.")
