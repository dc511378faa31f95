"""Loading speed against trimesh and pandas, and its growth with the number of files.

It reads the ICT heads under CPAX_DATA where that is set, and otherwise writes textured sheets of
the same size.
"""

import importlib.util
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import trimesh

from cpax import load_shapes, synthetic_faces

from .common import seconds as median_seconds


def write_sheet(path: Path, side: int, seed: int) -> Path:
    x, y = np.mgrid[:side, :side].reshape(2, -1)
    points = np.c_[x, y, np.random.default_rng(seed).normal(size=side**2)] / 10
    quads = 1 + np.flatnonzero((x < side - 1) & (y < side - 1))[:, None] + [0, side, side + 1, 1]
    with path.open("w") as file:
        np.savetxt(file, points, "v %.6f %.6f %.6f")
        np.savetxt(file, np.c_[x, y] / side, "vt %.6f %.6f")
        np.savetxt(file, quads.repeat(2, axis=1), "f" + " %d/%d" * 4)
    return path


def plain_vertices(path: Path) -> np.ndarray:
    lines = path.read_text().splitlines()
    return np.array([line.split()[1:4] for line in lines if line.startswith("v ")], float)


def copies(files: list[Path], count: int, folder: Path) -> list[Path]:
    folder.mkdir()
    sources = (files[index % len(files)] for index in range(count))
    return [Path(shutil.copy(file, folder / f"{i}{file.suffix}")) for i, file in enumerate(sources)]


def report(label: str, seconds: float, comparison: str, error: float) -> None:
    print(f"{label:<20}{seconds * 1e3:9.1f} ms   {comparison:<50}largest error {error:.0e}")


def against_trimesh(label: str, files: list[Path], expected: np.ndarray, target: str) -> None:
    folder = files[0].parent
    ours, theirs = median_seconds(
        lambda: load_shapes(folder, progress=False),
        lambda: [trimesh.load_mesh(file, process=False) for file in files],
    )
    error = np.abs(load_shapes(folder, progress=False).points - expected).max()
    report(label, ours, f"{theirs / ours:.1f} times trimesh's speed (target {target})", error)


def growth(scratch: Path) -> None:
    sheet = write_sheet(scratch / "small.obj", 8, 0)
    per_file = []
    for count in (100, 1000, 10_000):
        folder = copies([sheet], count, scratch / f"small{count}")[0].parent
        (seconds,) = median_seconds(lambda f=folder: load_shapes(f, progress=False), repeats=3)
        per_file.append(seconds / count)
        error = np.abs(load_shapes(folder, progress=False).points - plain_vertices(sheet)).max()
        comparison = f"{per_file[-1] / per_file[0]:.2f} times the time per file of 100"
        report(f"{count} small OBJ", seconds, comparison, error)


def wide_tables(scratch: Path) -> None:
    import pandas

    faces = 20 * np.float64(synthetic_faces(100_000).points[..., :2]) + 500
    columns = [f"{axis}{point}" for point in range(68) for axis in "xy"]
    gaps = np.random.default_rng(0).random((*faces.shape[:2], 1)) < 0.02
    for label, count, digits, points in [
        ("3 decimals", 10_000, "%.3f", faces),
        ("3 decimals", 100_000, "%.3f", faces),
        ("2% missing", 100_000, "%.3f", np.where(gaps, np.nan, faces)),
        ("17 digits", 100_000, None, faces * np.pi),
    ]:
        table = pandas.DataFrame(points[:count].reshape(count, -1), columns=columns)
        table.rename(index="face{}".format).to_csv(
            path := scratch / "wide.csv", float_format=digits
        )
        ours = partial(load_shapes, path, allow_missing=True, progress=False)
        times = median_seconds(ours, partial(pandas.read_csv, path), repeats=3)
        exact = pandas.read_csv(path, index_col=0, float_precision="round_trip").to_numpy()
        error = np.nanmax(abs(ours().points.reshape(count, -1) - exact))
        comparison = f"{times[0] / times[1]:.2f} times pandas' time, with {label}"
        report(f"{count} rows", times[0], comparison, error)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if data := os.environ.get("CPAX_DATA"):
            heads = sorted(Path(data, "ict-facekit/obj").glob("*.obj"))
        else:
            heads = [write_sheet(scratch / f"{seed}.obj", 163, seed) for seed in range(3)]
        points = np.array([plain_vertices(head) for head in heads])
        triangles = load_shapes(heads[0]).triangles
        binaries = [scratch / f"{index}.ply" for index in range(len(heads))]
        for vertices, path in zip(points, binaries, strict=True):
            trimesh.Trimesh(vertices, triangles, process=False).export(path)

        kind = "ICT heads" if data else "generated sheets"
        print(f"{kind} of {points.shape[1]} vertices; trimesh {trimesh.__version__}")
        for count in (3, 24):
            expected = points[np.arange(count) % len(heads)]
            files = copies(heads, count, scratch / f"obj{count}")
            against_trimesh(f"{count} OBJ", files, expected, target="10 on ICT")
            files = copies(binaries, count, scratch / f"ply{count}")
            against_trimesh(f"{count} binary PLY", files, expected.astype(np.float32), target="1")
        growth(scratch)
        if importlib.util.find_spec("pandas"):
            wide_tables(scratch)
