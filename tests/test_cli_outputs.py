"""Commands replace only their own files, and replace either all outputs or none."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
from test_cli import python as run_python

import cpax
from cpax._cli.files import write_all
from cpax._cli.manifest import MANIFEST_NAME, check_replaceable
from cpax._files import atomic_write

RESULT_PATHS = [Path("out/a.csv"), Path("out/b, é.csv"), Path("out/nested/a.csv")]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_outputs(content, paths=RESULT_PATHS, overwrite=False):
    def write_file(path):
        with atomic_write(path) as file:
            file.write(content)

    write_all(dict.fromkeys(["table.csv", *paths], write_file), paths, overwrite)


def read_files():
    paths = (path for path in Path().rglob("*") if path.is_file() and path.name != MANIFEST_NAME)
    return {path: path.read_bytes() for path in paths}


def get_expected_files(content):
    return dict.fromkeys([Path("table.csv"), *RESULT_PATHS], content)


def test_rerun_replaces_own_outputs_and_explicitly_named_files():
    Path("table.csv").write_text("named by the user")
    write_outputs(b"old", RESULT_PATHS[:1])
    write_outputs(b"older", RESULT_PATHS[1:])
    Path("out").rename("moved")
    check_replaceable(Path("moved").rglob("*.csv"))
    Path("moved").rename("out")
    write_outputs(b"new")
    manifest = Path("out", MANIFEST_NAME).read_bytes()
    write_outputs(b"new")
    assert read_files() == get_expected_files(b"new")
    assert Path("out", MANIFEST_NAME).read_bytes() == manifest


def test_modified_output_is_replaced_only_with_overwrite():
    write_outputs(b"old")
    RESULT_PATHS[2].write_bytes(b"own")
    expected = read_files()
    with pytest.raises(ValueError, match=r"nested.a\.csv: exists and is not an unmodified output"):
        write_outputs(b"new")
    assert read_files() == expected
    write_outputs(b"new", overwrite=True)
    write_outputs(b"newer")
    assert read_files() == get_expected_files(b"newer")


@pytest.mark.parametrize("has_hard_links", [True, False])
@pytest.mark.parametrize("is_rerun", [True, False])
def test_failed_rename_restores_all_files(monkeypatch, is_rerun, has_hard_links):
    if is_rerun:
        write_outputs(b"old")
    expected_paths, expected_files, replace = set(Path().rglob("*")), read_files(), Path.replace

    def raise_permission_error(*_):
        raise PermissionError(13, "Permission denied")

    def replace_or_fail(source, target):
        if source.suffix == ".partial" and target.parent.name == "nested":
            raise_permission_error()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    if not has_hard_links:
        monkeypatch.setattr(os, "link", raise_permission_error)
    with pytest.raises(OSError, match=r"could not be replaced: Permission denied.*nested"):
        write_outputs(b"new")
    assert (set(Path().rglob("*")), read_files()) == (expected_paths, expected_files)


SIGNAL_SCRIPT = """
import signal
from pathlib import Path
from cpax._cli import files, signals
from cpax._files import atomic_write

function_name, signal_number, *names = sys.argv[1:]
signal.signal(int(signal_number), signal.SIG_DFL)
owner = os if function_name == "fsync" else Path
function, calls = getattr(owner, function_name), []

def call_and_signal(*args):
    calls.append(function(*args))
    if len(calls) >= 3:
        signal.raise_signal(int(signal_number))

def unlink_and_signal(*args, unlink=Path.unlink):
    signal.raise_signal(int(signal_number))
    unlink(*args)

def write_file(path):
    with atomic_write(path) as file:
        file.write(b"new")

setattr(owner, function_name, call_and_signal)
Path.unlink = unlink_and_signal
paths = list(map(Path, names))
with signals.stopping_on_signals():
    files.write_all(dict.fromkeys(["table.csv", *paths], write_file), paths)
"""


@pytest.mark.parametrize(
    ("function_name", "signal_number", "expected_content"),
    [
        ("fsync", signal.SIGINT, b"old"),
        ("fsync", signal.SIGHUP, b"old"),
        ("replace", signal.SIGINT, b"new"),
    ],
)
def test_repeated_signals_leave_all_old_or_all_new_files(
    function_name, signal_number, expected_content
):
    write_outputs(b"old")
    result = run_python(SIGNAL_SCRIPT, function_name, str(int(signal_number)), *RESULT_PATHS)
    assert result.returncode == 128 + signal_number
    assert read_files() == get_expected_files(expected_content)
    check_replaceable(RESULT_PATHS)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    ["fit a --3d --aligned b", "reconstruct model.npz a -o b --no-robust --no-mirror-check"],
)
def test_command_keeps_other_scans_with_the_same_names(run, refusal, faces, command):
    if "model.npz" in command:
        cpax.fit_model(faces, num_modes=3).save("model.npz")
    for directory, shapes in (("a", faces), ("b", faces + 100)):
        Path(directory).mkdir()
        for index, points in enumerate(shapes):
            cpax.save_shapes(f"{directory}/{index}.obj", points)
    assert "b/0.obj: exists and is not an unmodified output of cpax, like 6" in refusal(command)
    run(f"{command} --overwrite")
    expected = cpax.load_shapes("b").points
    assert abs(expected).max() < 50
    run(command)
    np.testing.assert_array_equal(cpax.load_shapes("b").points, expected)
