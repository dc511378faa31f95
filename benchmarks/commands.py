"""Each command as a whole process, so with its imports and its compilation."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import cpax

from .common import distance, duration, faces, table

COMMANDS = [
    "--help",
    "demo",
    "pack heads -o packed.npy",
    "fit heads --yaw -60 60 --pitch -20 20 -o mean.npy --plot mean.png",
    "fit heads --transform rigid --solver gradient --point-weights area -o mean.npy",
    "fit landmarks.npy -o mean.npy",
    "fit landmarks.npy --modes 20 -o model.npz",
    "reconstruct model.npz photos -o cleaned",
    "compare landmarks.npy",
]


def run(command, folder):
    """The seconds that a command takes, its peak private memory in bytes, and what it printed."""
    start, peak = time.perf_counter(), 0
    arguments = [sys.executable, "-m", "cpax", *command.split()]
    with subprocess.Popen(arguments, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            peak = max(peak, private_memory(process.pid))
            time.sleep(0.02)
        if process.returncode:
            raise RuntimeError(f"cpax {command} failed")
        return time.perf_counter() - start, peak, process.stdout.read()


def private_memory(pid):
    """Without mapped files, which the system can drop at any time. Zero except on Linux."""
    status = Path(f"/proc/{pid}/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("RssAnon"))


def write_inputs(folder):
    import trimesh

    heads, landmarks = cpax.synthetic_faces(20, 26_719), faces(90, 68)
    np.save(folder / "landmarks.npy", landmarks)
    for name in ("heads", "photos"):
        (folder / name).mkdir()
    for index, points in enumerate(heads.points):
        trimesh.Trimesh(points, heads.triangles, process=False).export(
            folder / f"heads/{index}.obj"
        )
    for index, points in enumerate(landmarks):
        cpax.save_shapes(folder / f"photos/{index}.pts", 20 * points[:, :2] + [300, -300])


def error(command, folder):
    """How far the mean that a fit wrote is from the same command's in float64."""
    if not command.startswith("fit"):
        return ""
    output = Path(folder, command.split(" -o ")[1].split()[0])

    def mean():
        return np.load(output) if output.suffix == ".npy" else cpax.ShapeModel.load(output).mean

    found, kept = mean(), output.read_bytes()
    run(f"{command} --float64", folder)
    expected = mean()
    output.write_bytes(kept)
    return f"{distance(found, expected):.0e}"


def main():
    title = "Commands, on 20 OBJ heads of 26,719 vertices and 90 faces of 68 landmarks"
    row = table(title, "cpax", "Time", "Peak private memory", "Error")
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        for command in COMMANDS:
            elapsed, peak, _ = run(command, folder)
            row(f"`{command}`", duration(elapsed), f"{peak / 1e6:.0f} MB", error(command, folder))
