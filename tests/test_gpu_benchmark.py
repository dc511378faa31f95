"""`python -m benchmarks gpu`, at the reduced sizes that it takes without a GPU."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.gpu import Worker, write_table

pytestmark = pytest.mark.slow


def test_command_measures_every_row():
    pytest.importorskip("torch")
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    result = subprocess.run(
        [sys.executable, "-m", "benchmarks", "gpu"],
        cwd=Path(__file__).parents[1],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("| ok |") == 8 + 20


def test_table_continues_after_a_crash_a_timeout_and_an_error(capsys):
    cases = [
        ("crash", os._exit, 1),
        ("timeout", time.sleep, 600),
        ("error", int, "x"),
        ("rows", list, [(["accurate"], True), (["inaccurate"], False)]),
    ]
    worker = Worker(total_seconds=600, case_seconds=3)
    try:
        assert write_table(worker, "Title", ["Case"], cases) == 4
    finally:
        worker.stop_process()
    rows = capsys.readouterr().out.splitlines()[-5:]
    expected = ["BrokenProcessPool", "TimeoutError", "ValueError", "| ok |", "FAILED"]
    assert [text for text, row in zip(expected, rows, strict=True) if text not in row] == []
