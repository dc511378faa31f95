"""A folder of scans on the command line: 3D means and models, aligned shapes and tables."""

import csv
import dataclasses
from pathlib import Path

import numpy as np
import oracle
import pytest
import trimesh
from numpy.testing import assert_allclose, assert_array_equal
from test_cli import is_picture
from test_model_3d import scanned

import cpax

SCANS = scanned(cpax.synthetic_faces(12).points, spread=0.05)
NAMES = ["=HYPERLINK(1)", *(f"scan, {row:02}" for row in range(1, 12))]
# Any triangles serve, and most points are in none.
TRIANGLES = np.array([[0, 1, 2], [5, 4, 3], [67, 0, 9]])
Z_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("scans.npy", SCANS)


def save_folder(shapes, suffix, triangles=None):
    Path("scans").mkdir()
    for name, shape in zip(NAMES, shapes, strict=True):
        cpax.save_shapes(f"scans/{name}{suffix}", shape, triangles)


def read_table(path):
    with open(path, newline="") as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, zip(*rows, strict=True), strict=True))


def numbers(table, prefix):
    columns = [cells for name, cells in table.items() if name.startswith(prefix)]
    return np.squeeze([[float(cell or "nan") for cell in cells] for cells in columns]).T


@pytest.mark.parametrize(("suffix", "transform"), [(".obj", "similarity"), (".ply", "rigid")])
def test_the_mean_and_the_aligned_shapes_are_meshes_in_the_files_axes(run, suffix, transform):
    save_folder(SCANS @ Z_UP, suffix, TRIANGLES)
    options = "--transform rigid" * (transform == "rigid")
    run(f"fit scans --3d --up +z --front -y -o mean{suffix} --aligned out {options}")
    mean, aligned = cpax.load_shapes(f"mean{suffix}"), cpax.load_shapes("out")
    expected = oracle.gpa_model(SCANS, 1, transform)[0] @ Z_UP
    assert oracle.shape_distance(mean.points[0], expected) < 1e-4
    assert oracle.distance(mean.points[0], expected) < 0.01
    assert oracle.distance(aligned.points.mean(0), mean.points[0]) < 1e-4
    assert list(aligned.names) == [name + suffix for name in NAMES]
    assert_array_equal([mean.triangles, aligned.triangles], [TRIANGLES] * 2)
    theirs = trimesh.load_mesh(f"mean{suffix}", process=False)
    assert_allclose(theirs.triangles, mean.points[0, TRIANGLES], atol=1e-6)


@pytest.mark.slow
def test_the_table_has_what_gpa_and_pca_say_of_each_shape(run):
    save_folder(SCANS, ".obj", TRIANGLES)
    run("fit scans --3d --modes 5 -o model.npz --table t.csv --aligned a.npy --plot model.png")
    table, model, aligned = read_table("t.csv"), cpax.ShapeModel.load("model.npz"), np.load("a.npy")
    mean, _, variances, _ = oracle.gpa_model(SCANS, 5, "similarity")
    sizes = np.linalg.norm(oracle.center(SCANS), axis=(1, 2))
    assert table["name"] == ("'=HYPERLINK(1).obj", *(f"{name}.obj" for name in NAMES[1:]))
    assert_allclose(numbers(table, "centroid_size"), sizes, rtol=1e-5)
    assert_allclose(numbers(table, "size"), sizes / 68**0.5, rtol=1e-5)
    scaled = SCANS * (sizes.mean() / sizes)[:, None, None]
    gaps = np.linalg.norm(oracle.residuals(mean, scaled, "rigid"), axis=(1, 2))
    assert_allclose(numbers(table, "distance"), gaps / np.linalg.norm(mean), rtol=1e-3)
    turns = np.arccos((np.linalg.trace(oracle.best_matrix(mean, SCANS, "rigid")) - 1) / 2)
    assert_allclose(numbers(table, "turn"), np.degrees(turns), atol=1)
    scores = numbers(table, "score")
    assert oracle.distance(scores.T @ scores / 12, np.diag(variances)) < 1e-3
    assert_allclose(np.einsum("njd,kjd->nk", aligned, model.modes), scores, atol=1e-3)
    assert_array_equal(model.triangles, TRIANGLES)
    assert is_picture("model.png")


@pytest.mark.slow
def test_dropped_and_incomplete_shapes_have_rows_and_keep_their_holes(run):
    broken = SCANS.copy()
    broken[3] *= 1000
    broken[5, 60:] = np.nan
    rows = [[name, *shape.ravel()] for name, shape in zip(NAMES, broken, strict=True)]
    with open("wide.csv", "w", newline="") as file:
        csv.writer(file).writerows(
            [["name", *(f"{a}{j}" for j in range(68) for a in "xyz")], *rows]
        )
    run("fit wide.csv --3d --suspects drop --table t.csv --aligned out -o mean.npy --plot a.png")
    table, aligned = read_table("t.csv"), cpax.load_shapes("out", allow_missing=True)
    assert (table["fault"][3][:11], table["dropped"][3], table["distance"][3]) == (
        "other units",
        "yes",
        "",
    )
    assert numbers(table, "missing").tolist() == [0] * 5 + [8] + [0] * 6
    assert list(aligned.names)[1:] == NAMES[1:3] + NAMES[4:]
    assert_array_equal(np.isnan(aligned.points), np.isnan(np.delete(broken, 3, axis=0)))
    assert oracle.distance(np.nanmean(aligned.points, axis=0), np.load("mean.npy")) < 3e-3


@pytest.mark.parametrize("is_streamed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_fit_over_views_writes_3d_shapes_and_judges_their_central_views(run, force, is_streamed):
    if is_streamed:
        force(host_bytes=2**12, least_rows=4)
    run("fit scans.npy --yaw 0 40 --aligned a.npy --table t.tsv -o mean.npy")
    aligned, mean = np.load("a.npy"), np.load("mean.npy")
    assert_allclose(aligned, oracle.center(np.asarray(cpax.align_shapes(SCANS))), atol=1e-3)
    seen = aligned @ oracle.view(20)[:2].T
    gaps = np.linalg.norm(oracle.residuals(seen, mean, "affine"), axis=(1, 2))
    distances = np.loadtxt("t.tsv", usecols=4, skiprows=1, delimiter="\t")
    assert_allclose(distances, gaps / np.linalg.norm(mean), rtol=1e-3)


@pytest.mark.slow
def test_scores_in_2d_have_the_models_variances(run):
    np.save("flat.npy", SCANS[..., :2] * np.linspace(1, 2, 12)[:, None, None] ** [1, 2])
    run("fit flat.npy --modes 4 --suspects keep -o m.npz --table t.csv --aligned a.npy")
    model, scores = cpax.ShapeModel.load("m.npz"), numbers(read_table("t.csv"), "score")
    assert oracle.distance(scores.T @ scores / 12, np.diag(model.variances)) < 1e-3
    assert oracle.distance(np.load("a.npy").mean(0), model.mean) < 1e-4


@pytest.mark.slow
def test_aligned_tables_keep_their_labels_and_none_goes_stale(run, refusal):
    Path("scans").mkdir()
    broken = SCANS.copy()
    broken[1, 40:] = np.nan
    for row, shape in enumerate(broken):
        order = np.random.default_rng(row).permutation(68) if row > 1 else range(68)
        lines = (f"p{j},{','.join(map(str, shape[j]))}\n".replace("nan", "NA") for j in order)
        Path(f"scans/{row}.csv").write_text("".join(["name,x,y,z\n", *lines]))
    run("fit scans --3d --aligned out -o mean.npy")
    aligned = cpax.load_shapes("out", allow_missing=True)
    assert oracle.distance(np.nanmean(aligned.points, axis=0), np.load("mean.npy")) < 5e-3
    Path("scans/0.csv").write_text(
        Path("scans/0.csv").read_text().replace("p3,", "p3,99999", 1).replace("9-", "9")
    )
    assert "out/0.csv: is from an earlier run" in refusal(
        "fit scans --3d --aligned out --suspects drop"
    )


@pytest.mark.slow
def test_reconstruct_completes_scans_and_lists_the_worst_first(run, refusal):
    model = cpax.fit_model(SCANS, num_modes=12)
    model.save("model.npz")
    noise = (
        np.random.default_rng(0).normal(size=SCANS.shape)
        * 0.01
        * 1.5 ** np.arange(12)[:, None, None]
    )
    broken = SCANS + noise
    broken[0, 60:] = np.nan
    np.save("broken.npy", broken)
    lines = run("reconstruct model.npz broken.npy --noise 0.001 --table t.csv -o whole.npy")
    assert [line.split()[0] for line in lines.splitlines()[1:4]] == [
        f"broken.npy[{row}]" for row in (11, 10, 9)
    ]
    assert_allclose(np.load("whole.npy")[0], SCANS[0], atol=0.1)
    table, expected = read_table("t.csv"), model.encode(broken, noise=0.001, robust=True)
    assert_allclose(numbers(table, "score"), expected.coefficients, atol=1e-3)
    gaps = np.linalg.norm(np.load("whole.npy") - broken, axis=-1)
    assert_allclose(numbers(table, "error"), np.nanmean(gaps, axis=1), rtol=1e-4)
    dataclasses.replace(model, transform="rigid").save("rigid.npz")
    np.save("broken.npy", 10 * broken)
    assert "times the size of the rigid model" in refusal("reconstruct rigid.npz broken.npy")
    np.save("broken.npy", broken * [1, -1, 1])
    assert "add --y-down" in refusal("reconstruct model.npz broken.npy")


@pytest.mark.slow
def test_real_specimens_have_their_pictures(run, data):
    run("fit --3d --modes 0.9 -o m.npz --plot dalton.png", str(data / "dalton-points/csv"))
    assert cpax.ShapeModel.load("m.npz").labels[0] == "Point01"
    run("reconstruct m.npz --plot errors.png", str(data / "dalton-points/csv"))
    run("fit --plot trilobites.png --aligned out", str(data / "landmark-files/trilobites.tps"))
    assert cpax.load_shapes("out", allow_missing=True).points.shape == (300, 16, 2)
    assert all(map(is_picture, ["dalton.png", "errors.png", "trilobites.png"]))
