"""Replacing several files as one transaction."""

import os
import secrets
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path


class Transaction:
    """Complete temporary files that replace their targets together, or not at all."""

    def __init__(self) -> None:
        self.staged_paths: dict[Path, Path] = {}  # The temporary file of each resolved target.

    def commit(self) -> None:
        """Rename every staged file. If one rename fails, restore all previous targets."""
        backup_paths: dict[Path, Path | None] = {}
        try:
            for target, staged_path in self.staged_paths.items():
                backup_path = make_temporary_path(target, "backup") if target.exists() else None
                backup_paths[target] = backup_path
                if backup_path is not None:
                    _create_backup(target, backup_path)
                staged_path.replace(target)
        except BaseException as error:
            _restore_backups(backup_paths)
            if isinstance(error, OSError):
                message = f"could not be replaced: {error.strerror or error}"
                raise OSError(error.errno, message, os.fspath(target)) from None
            raise
        self.staged_paths.clear()
        for backup_path in filter(None, backup_paths.values()):
            with suppress(OSError):
                backup_path.unlink()

    def discard(self) -> None:
        """Delete the staged files that were not committed."""
        for staged_path in self.staged_paths.values():
            with suppress(OSError):
                staged_path.unlink()


# While this is set, `atomic_write` stages its file in the transaction instead of renaming it.
ACTIVE_TRANSACTION: ContextVar[Transaction | None] = ContextVar("transaction", default=None)


def make_temporary_path(target: Path, suffix: str) -> Path:
    """A unique hidden path beside `target`. The loaders skip hidden files."""
    return target.with_name(f".cpax-{secrets.token_hex(8)}.{suffix}")


def _create_backup(target: Path, backup_path: Path) -> None:
    try:
        os.link(target, backup_path)  # Unlike a rename, this never leaves `target` absent.
    except OSError:  # The file system has no hard links.
        target.replace(backup_path)


def _restore_backups(backup_paths: dict[Path, Path | None]) -> None:
    for target, backup_path in backup_paths.items():
        with suppress(OSError):
            if backup_path is None:
                target.unlink()
            else:
                backup_path.replace(target)
                backup_path.unlink(missing_ok=True)  # Renaming onto the same inode is a no-op.
