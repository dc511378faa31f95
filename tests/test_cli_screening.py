"""Commands stop at faulty input, accept valid input, and honour confidences and missing points."""

import csv
from pathlib import Path

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_cli_scans import numbers as parse_numbers
from test_cli_scans import read_table

import cpax
from cpax._cli.files import describe_column_choice
from cpax._cli.mirrors import find_mirrored_file, mirror_evidence
from cpax._cli.pictures import select_point_labels
from cpax._files import Collection, Options, Part

FACES = cpax.synthetic_faces(40).points
PHOTOS = 10.0 * FACES[..., :2] + [300, -300]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def prior():
    domain = cpax.Domain(yaw=(-90, 90), pitch=(-30, 30), degrees=True)
    return cpax.fit_model(FACES, domain, num_modes=20)


def write_csv(path, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(rows)


def write_deeplabcut(path, points, likelihoods):
    header = [
        ["scorer", *["network"] * 204],
        ["bodyparts", *(f"p{index // 3}" for index in range(204))],
        ["coords", *["x", "y", "likelihood"] * 68],
    ]
    values = np.dstack([points * [1, -1], likelihoods]).reshape(len(points), -1)
    write_csv(path, header + [[frame, *row] for frame, row in enumerate(values)])


@pytest.mark.slow
def test_fit_stops_at_a_placeholder_or_masks_it(run, refusal):
    shapes = FACES.copy()
    shapes[:8, 8] = 0
    np.save("faces.npy", shapes)
    message = refusal("fit faces.npy --3d --modes 5")
    assert message.count("placeholder (0 0 0 at point 8)") == 8
    assert "--suspects mask" in message

    shapes[0, 20], shapes[20, [3, 40]] = [70, 80, 90], [[-90, 5, 7], [60, -70, 9]]
    shapes[21, [2, 45]] = shapes[21, [45, 2]]
    np.save("faces.npy", shapes)
    facts = run("fit faces.npy --3d --modes 5 --suspects mask -o m.npz --table t.csv --json")
    assert (facts["num_shapes"], facts["suspects"], facts["dropped"]) == (40, [], False)
    masked = [[entry["index"], point] for entry in facts["masked"] for point in entry["points"]]
    assert sorted(masked) == np.argwhere((shapes != FACES).any(axis=-1)).tolist()
    expected = oracle.gpa_model(FACES.astype(float), 5, "similarity")[2]
    assert_allclose(cpax.ShapeModel.load("m.npz").variances, expected, rtol=0.02)
    expected_fault = "placeholder (0 0 0 at point 8); wild point (point 20)"
    assert read_table("t.csv")["fault"][0] == expected_fault

    shapes[30] *= 10
    np.save("faces.npy", shapes)
    assert "faces.npy[30]: other units" in refusal("fit faces.npy --3d --suspects mask")


@pytest.mark.slow
def test_placeholder_is_reported_as_the_file_has_it(refusal):
    Path("photos").mkdir()
    for index, points in enumerate(PHOTOS.copy()):
        points[8] = [-1, 1] if index < 5 else points[8]
        cpax.save_shapes(f"photos/{index}.pts", points)
    assert Path("photos/0.pts").read_text().splitlines()[11].split() == ["0.0", "0.0"]
    assert refusal("fit photos --modes 5").count("placeholder (0 0 at point 8)") == 5


@pytest.mark.slow
def test_placeholder_in_most_rows_does_not_blame_the_intact_rows(run, refusal):
    shapes = PHOTOS[:12].copy()
    shapes[:7, 8] = 9999

    def write_morphoj():
        header = ["Id", *(f"RawCoord{index + 1}" for index in range(136))]
        write_csv("t.csv", [header, *([f"s{i}", *row.ravel()] for i, row in enumerate(shapes))])

    write_morphoj()
    assert "7 shapes of 12" in refusal("fit t.csv")
    facts = run("fit t.csv --suspects drop --json -o mean.npy")
    assert [entry["index"] for entry in facts["suspects"]] == list(range(7))
    assert_allclose(np.load("mean.npy"), cpax.fit_pa(PHOTOS[7:12]).mean, atol=1e-2)
    shapes[:, 8] = 9999
    write_morphoj()
    assert "every shape seems faulty: s0 in t.csv: placeholder (9999 9999" in refusal("fit t.csv")
    assert "no shape has point 8" in refusal("fit t.csv --suspects mask")


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        ({"a/0.pts": [-2], "a/1.pts": [0.7], "a/2.pts": [-1]}, None),
        ({"a/0.pts": [0.7]}, None),
        ({"a/0.csv": [0.7]}, "a/0.csv"),
        ({"a/0.pts": [-2], "a/1.pts": [1.5], "a/2.pts": [-1]}, "a/1.pts"),
        ({"a/0.pts": [-2] * 9, "a/1.pts": [0.4] * 5, "a/2.pts": []}, "a/1.pts"),
        ({"a/0.pts": [-2] * 9, "b/0.pts": [0.6], "b/1.pts": [0.7]}, "b/1.pts"),
        ({"a/0.pts": [-2] * 9, "a/1.csv": [0.7], "a/2.csv": [0.6]}, "a/1.csv"),
    ],
)
def test_mirror_check_needs_more_evidence_for_fewer_shapes(evidence, expected):
    parts = [
        Part(Path(name), None, axes="image" if "pts" in name else "unknown") for name in evidence
    ]
    part = find_mirrored_file(parts, list(map(np.array, evidence.values())))
    assert (part and part.path.as_posix()) == expected


@pytest.mark.slow
def test_valid_profiles_do_not_stop_a_batch_but_a_mirrored_directory_does(run, refusal, data):
    photos = np.load(data / "aflw2000/aflw2000.npz")["points"][..., :2].astype(float)
    for directory, shapes in (("photos", photos), ("mirrored", photos[:10] * [1, -1])):
        Path(directory).mkdir()
        for index, points in enumerate(shapes):
            cpax.save_shapes(f"{directory}/{index}.pts", points)
    run("fit photos --modes 20 -o model.npz")
    assert run("reconstruct model.npz photos -o out --json")["mean_relative_error"] < 0.02
    assert len(list(Path("out").glob("*.pts"))) == 499
    assert "cpax: mirrored/" in refusal("reconstruct model.npz photos mirrored")

    model, rng = cpax.ShapeModel.load("model.npz"), np.random.default_rng(0)
    for sign in (1, -1):
        evidence = mirror_evidence(model, photos * [1, sign], None)[:, None]
        for count in [10, 30] * 50:
            parts = [Part(Path(f"{index}.pts"), None, axes="image") for index in range(count)]
            part = find_mirrored_file(parts, evidence[rng.permutation(499)[:count]])
            assert (part is None) == (sign == 1)


@pytest.mark.slow
def test_frames_of_low_likelihood_do_not_distort_the_others(run):
    points, likelihoods = PHOTOS[:20].copy(), np.full((20, 68), 0.95)
    points[:6], likelihoods[:6] = np.random.default_rng(0).uniform(0, 640, (6, 68, 2)), 0.002
    write_deeplabcut("frames.csv", points, likelihoods)
    run("fit frames.csv --modes 3 --table t.csv --aligned a.npy")
    mean = oracle.gpa_model(PHOTOS[6:20], 3, "similarity")[0]
    residuals = oracle.residuals(PHOTOS[6:20], mean, "similarity")
    expected = np.linalg.norm(residuals, axis=(1, 2)) / np.linalg.norm(mean)
    assert_allclose(parse_numbers(read_table("t.csv"), "distance")[6:], expected, rtol=0.02)
    sizes = np.linalg.norm(oracle.center(np.load("a.npy")[6:]), axis=(1, 2))
    assert_allclose(sizes, np.linalg.norm(mean), rtol=0.01)


@pytest.mark.slow
def test_prior_supplies_unobserved_points_and_explains_opposite_profiles(run, refusal, prior):
    prior.save("prior.npz")
    views = np.array([oracle.view(yaw)[:2] for yaw in np.r_[80:90:36j, -85:-80:4j]])
    profiles = 10 * FACES @ views.mT
    assert cpax.inspect_shapes(profiles).fault[-4:].tolist() == ["mirrored"] * 4
    profiles[:, [16, 45]] = np.nan
    np.save("profiles.npy", profiles)
    facts = run("fit profiles.npy --prior prior.npz -o m.npz --table t.csv --json")
    assert (facts["suspects"], facts["energy"]) == ([], None)
    is_observed = np.isfinite(profiles).all(axis=-1)
    expected = cpax.fit_model(profiles, num_modes=20, prior=prior, point_weights=is_observed)
    assert_allclose(cpax.ShapeModel.load("m.npz").mean, expected.mean, atol=1e-3)
    assert np.isfinite(parse_numbers(read_table("t.csv"), "distance")).all()

    profiles[0, 8] += 300
    np.save("profiles.npy", profiles)
    message = refusal("fit profiles.npy --prior prior.npz")
    assert "1 shape of 40" in message
    assert "profiles.npy[0]: wild point (point 8)" in message
    np.save("scans.npy", np.where(is_observed[..., None], FACES, np.nan))
    assert "--prior supplies points only" in refusal("fit scans.npy --prior prior.npz")


@pytest.mark.slow
def test_prior_adapts_to_real_profiles_of_one_side(run, prior, data):
    merl = np.load(data / "merl-rav/merl_rav.npz")
    profiles = merl["test"][merl["test_pose"] == 2]
    np.save("profiles.npy", profiles[np.isnan(profiles[:, :7, 0]).all(axis=1)][:40])
    prior.save("prior.npz")
    facts = run("fit profiles.npy --prior prior.npz --json")
    assert (facts["num_shapes"], facts["suspects"], facts["energy"]) == (40, [], None)


def test_pack_stores_missing_points_and_guesses_as_nan(run):
    likelihoods = np.ones((7, 68))
    likelihoods[1, 5], likelihoods[4, 67], likelihoods[2, 0] = 0, 0.01, 0.5
    np.save("a.npy", np.where(likelihoods[..., None] == 0.5, np.nan, PHOTOS[:7]))
    write_deeplabcut("b.csv", PHOTOS[:7], likelihoods)
    output = run("pack a.npy b.csv -o stack.npy")
    assert "Stored 3 missing points as NaN\nA stack holds no confidences" in output
    expected = np.tile(PHOTOS[:7], (2, 1, 1))
    expected[[2, 8, 11], [0, 5, 67]] = np.nan
    assert_array_equal(np.load("stack.npy"), expected)


@pytest.mark.parametrize(
    ("labels", "is_drawn"),
    [
        (["1", "2"], False),
        (["Point01", "Point02"], False),
        (["a", "a"], False),
        (["na", "br"], True),
    ],
)
def test_plot_never_draws_numbers_other_than_indices(labels, is_drawn):
    assert select_point_labels(labels) == (labels if is_drawn else None)


@pytest.mark.slow
def test_reconstruct_reports_which_openface_columns_it_read(run, faces):
    cpax.fit_model(faces, num_modes=3).save("model.npz")
    columns = [f"{axis}_{index}" for axis in "xyXYZ" for index in range(68)]
    values = np.dstack([faces[..., :2] * [9, -9], faces * [1, -1, -1]]).mT.reshape(7, -1)
    rows = ([frame, 0.98, 1, *row] for frame, row in enumerate(values))
    write_csv("video.csv", [["frame", "confidence", "success", *columns], *rows])
    output = run("reconstruct model.npz video.csv --no-robust --no-mirror-check")
    assert "68 points in 3D\nvideo.csv: read the 3D columns X_, Y_ and Z_; --dims 2" in output
    notes = describe_column_choice(Collection("video.csv", Options(dims=2)))
    assert notes == ["video.csv: read the pixel columns x_ and y_"]
