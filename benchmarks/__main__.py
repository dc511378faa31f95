"""Run the named benchmarks, or all of them: `python -m benchmarks [NAME ...]`."""

import importlib
import os
import sys

from .common import describe

ALL = ["first", "fit", "gradient", "sampling", "peers", "scaling", "loading", "inspection"]
ALL += ["real", "scans", "photos", "pytorch", "commands", "survey"]

names = sys.argv[1:] or ALL
if not set(names) <= {*ALL, "gpu"}:
    sys.exit(f"usage: python -m benchmarks [{' | '.join(ALL)} | gpu] ...")
if "gpu" in names:
    os.environ.pop("CPAX_DATA", None)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.
describe()
for name in names:
    importlib.import_module(f"benchmarks.{name}").main()
