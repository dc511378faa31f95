import jax
import numpy as np
import pytest
from matplotlib.image import imread
from scipy.spatial.transform import Rotation

import cpax
from benchmarks.common import faces as ict_heads
from examples import (
    clean_photographs,
    near_camera,
    paper_experiment_1,
    paper_experiment_2,
    pose_sectors,
    recover_range,
    train_regressor,
)

pytestmark = pytest.mark.slow

COUNTS = (2, 16, 256)


def assert_drawn(folder, *names):
    assert sorted(path.name for path in folder.iterdir()) == list(names)
    for name in names:
        assert imread(folder / name)[..., :3].std() > 0.05


def test_the_range_is_recovered():
    found = recover_range.main(yaw=(-20, 65), pitch=(-30, 10))
    np.testing.assert_allclose(found, [(-20, 65), (-30, 10)], atol=0.1)


@pytest.mark.optimized
def test_the_regressor_learns_in_the_means_frame_and_collapses_in_its_own():
    results = train_regressor.main()
    right, wrong = results["mean's frame"], results["prediction's frame"]
    assert right["error"] < 0.2 * results["untrained"]["error"]
    assert 0.8 < right["size"] < 1.25
    assert wrong["size"] < 0.1
    unlabelled = results["log_prob, no labels"]
    assert unlabelled["error"] < 0.25 * results["untrained"]["error"]
    assert 0.8 < unlabelled["size"] < 1.25


def test_each_step_cleans_photographs_further():
    *errors, yaw = clean_photographs.main().values()
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 0.25 * errors[0]
    assert yaw < 4


def test_each_sector_has_the_mean_of_its_own_views():
    faces, sectors, solutions = pose_sectors.main()
    faces = faces.astype(float) - faces.mean(axis=1, keepdims=True)
    nodes, weights = np.polynomial.legendre.leggauss(4)
    means, energies = np.asarray(solutions.mean), np.asarray(solutions.energy)
    assert len(sectors) == 21
    for sector, mean, energy in zip(sectors, means, energies, strict=True):
        angles = np.radians(sector.mean(1)[:, None] + np.diff(sector) / 2 * nodes)
        yaw, pitch = (grid.ravel() for grid in np.meshgrid(*angles))
        shares = np.outer(weights, weights).ravel() * np.cos(pitch)
        rotations = Rotation.from_euler("yx", np.column_stack([yaw, pitch])).as_matrix()
        seen = faces @ (rotations[:, 0] + 1j * rotations[:, 1]).T * np.sqrt(shares / shares.sum())
        values, vectors = np.linalg.eigh(np.mean(seen @ seen.conj().swapaxes(1, 2), axis=0))
        template = mean[:, 0] + 1j * mean[:, 1]
        best = vectors[:, -1] * np.vdot(vectors[:, -1], template)
        assert np.linalg.norm(template - best) < 1e-3 * np.sqrt(values[-1])
        assert np.linalg.norm(template) == pytest.approx(np.sqrt(values[-1]), rel=1e-3)
        assert energy == pytest.approx(values[:-1].sum(), rel=1e-3)


@pytest.mark.optimized
def test_experiment_1_on_a_generated_face(tmp_path):
    was_x64 = jax.config.jax_enable_x64
    results = paper_experiment_1.main(output=tmp_path / "new", repeats=10, counts=COUNTS)
    assert jax.config.jax_enable_x64 == was_x64
    assert results["ratios"][2] > results["ratios"][16] > results["ratios"][256] > 1
    pa, cpa = (np.mean(results["errors"][name] ** 2) for name in ("PA, 2 views", "CPA"))
    assert cpa < pa
    assert_drawn(tmp_path / "new", "figure_4.png", "figure_5.png")


@pytest.mark.optimized
def test_experiment_1_on_the_bunny(data, tmp_path):
    path = data / "bunny/bun_zipper_res4.ply"
    results = paper_experiment_1.main(path, tmp_path, repeats=500, counts=COUNTS)
    mean = results["cpa"].mean
    assert mean.dtype == np.float64
    eigenvalues = np.linalg.eigvalsh(mean.T @ mean)
    np.testing.assert_allclose(eigenvalues, [0.35023352, 0.95333571], rtol=0, atol=1e-8)
    assert results["cpa"].energy == pytest.approx(0.07814593, abs=1e-8)
    # The standard errors of 500 draws are about 7% of these values.
    excess = [results["ratios"][count] - 1 for count in COUNTS]
    np.testing.assert_allclose(excess, [0.4, 0.06, 0.004], rtol=0.2)


def test_experiment_2_on_generated_faces(tmp_path):
    results = paper_experiment_2.main(output=tmp_path)
    errors = {name: error.mean() for name, error in results["errors"].items()}
    assert errors["PA, frontal"] > 3 * errors["CPA"]
    gap = errors["PA, frontal"] - errors["CPA"]
    assert errors["PA, same range"] == pytest.approx(errors["CPA"], abs=0.1 * gap)
    assert_drawn(tmp_path, "figure_7.png")


def test_experiment_2_on_the_ict_faces(data, tmp_path):
    results = paper_experiment_2.main(data / "ict-facekit/faces_30x3x66.npz", tmp_path)
    assert results["cpa"].energy == pytest.approx(94.704568, abs=1e-6)
    for name, mean, square in [("PA, frontal", 0.20100, 0.065082), ("CPA", 0.06990, 0.006682)]:
        assert results["errors"][name].mean() == pytest.approx(mean, abs=1e-5)
        assert np.mean(results["errors"][name] ** 2) == pytest.approx(square, abs=1e-6)
    assert results["errors"]["PA, same range"].mean() == pytest.approx(0.07064, abs=1e-5)


def test_experiment_2_needs_facial_landmarks(tmp_path):
    np.save(tmp_path / "mesh.npy", cpax.synthetic_faces(2, 100).points)
    with pytest.raises(ValueError, match="66 or 68 facial landmarks"):
        paper_experiment_2.main(tmp_path / "mesh.npy", tmp_path)


def test_a_model_for_the_distance_fits_unseen_ict_heads_better(data, tmp_path):
    np.save(tmp_path / "heads.npy", ict_heads(800, 68))
    (tmp_path / "out").mkdir()
    flat, near = near_camera.main(tmp_path / "heads.npy", tmp_path / "out/near.png").values()
    assert near < 0.65 * flat
    assert_drawn(tmp_path / "out", "near.png")


@pytest.mark.filterwarnings("ignore:Falling back to scipy")
def test_menpo_holds_the_same_model():
    pytest.importorskip("menpo")
    from examples import to_menpo

    model, pca = to_menpo.main()
    coefficients = np.sqrt(model.variances) * np.linspace(-2, 2, pca.n_components)
    x, y = np.asarray(model.decode(coefficients)).T
    instance = pca.instance(coefficients)
    np.testing.assert_allclose(instance.points, np.column_stack([-y, x]), atol=1e-4)
    np.testing.assert_allclose(pca.project(instance), coefficients, atol=1e-3)
    np.testing.assert_allclose(pca.eigenvalues, model.variances)
    chin, first_eye, second_eye = pca.mean().points[[8, 36, 45]]
    assert chin[0] > first_eye[0]
    assert first_eye[1] < second_eye[1]

    faces = cpax.synthetic_faces(100).points[..., :2]
    weighted = cpax.fit_model(faces, num_modes=3, point_weights=np.linspace(1, 2, 68))
    with pytest.raises(ValueError, match="without point_weights"):
        to_menpo.to_menpo(weighted, 100)
