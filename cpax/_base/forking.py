"""Refusing to compute in a forked process, where JAX would wait for threads that do not exist."""

import os

from jax._src.xla_bridge import backends_are_initialized

_had_started_at_fork = _is_forked_after_start = False


def check_not_forked() -> None:
    if _is_forked_after_start:
        raise RuntimeError(
            "this process was forked after JAX started its threads, so the call would hang. Start "
            'workers by spawn: multiprocessing.get_context("spawn"), or in PyTorch '
            'DataLoader(multiprocessing_context="spawn")'
        )


def _record_in_parent() -> None:
    """This takes a lock of JAX's, which in the child might never be released."""
    global _had_started_at_fork
    _had_started_at_fork = backends_are_initialized()


def _record_in_child() -> None:
    global _is_forked_after_start
    _is_forked_after_start = _had_started_at_fork


if hasattr(os, "register_at_fork"):  # Windows does not fork.
    os.register_at_fork(before=_record_in_parent, after_in_child=_record_in_child)
