"""The command line. Each command is a module with a `run`, imported only once it is chosen."""

import atexit
import gc
import importlib
import signal
import sys
from collections.abc import Sequence

from .._base.wording import ON_COMMAND_LINE
from .options import parse
from .signals import stopping_on_signals


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    args = parse(sys.argv[1:] if argv is None else argv)
    if argv is None:  # The process is ours. JAX's many lasting objects make each collection slow.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    token = ON_COMMAND_LINE.set(True)
    try:
        with stopping_on_signals():
            importlib.import_module(f"{__name__}.{args.command}").run(args)
    except KeyboardInterrupt:
        return _fail("interrupted", 128 + signal.SIGINT)
    except MemoryError:
        return _fail("out of memory; choose fewer points with --landmarks, or use `cpax pack`")
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (ValueError, RuntimeError, ImportError) as error:
        return _fail(" ".join([str(error), *getattr(error, "__notes__", ())]))
    finally:
        ON_COMMAND_LINE.reset(token)
    return 0


def _fail(message: str, status: int = 1) -> int:
    print("cpax:", " ".join(message.splitlines()), file=sys.stderr)
    return status
