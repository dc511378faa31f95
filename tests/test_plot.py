import importlib
import sys
from types import SimpleNamespace

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.text import Text

from cpax import plot
from cpax._faces import synthetic_faces
from cpax._plots.render import render

LANDMARKS = synthetic_faces(1).points[0, :, :2]
SQUARE = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
HALVES = np.array([[0, 1, 2], [0, 2, 3]])


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture
def ax():
    return plt.subplots(figsize=(1.5, 1.5))[1]


def pca(points, num_modes=8):
    flat = points[..., :2].reshape(len(points), -1)
    _, spread, modes = np.linalg.svd(flat - flat.mean(0), full_matrices=False)
    return SimpleNamespace(
        mean=flat.mean(0).reshape(-1, 2),
        modes=modes[:num_modes].reshape(num_modes, -1, 2),
        variances=spread[:num_modes] ** 2 / len(points),
        explained=spread[:num_modes] ** 2 / np.sum(spread**2),
    )


@pytest.fixture(scope="module")
def model():
    return pca(synthetic_faces(20).points)


def segments(line):
    path = line.get_xydata()
    pairs = np.stack([path[:-1], path[1:]], axis=1)
    return pairs[np.isfinite(pairs).all((1, 2))]


def pixel(ax, x, y):
    """The RGB, from 0 to 1, that the finished figure has at a point of the data."""
    ax.figure.canvas.draw()
    column, row = ax.transData.transform((x, y)).astype(int)
    return np.asarray(ax.figure.canvas.buffer_rgba())[::-1][row, column, :3] / 255


def test_without_matplotlib_the_import_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    monkeypatch.delitem(sys.modules, "cpax.plot")
    with pytest.raises(ImportError, match="pip install matplotlib"):
        importlib.import_module("cpax.plot")


@pytest.mark.parametrize("missing", [[], [60, 64]])
def test_an_outline_joins_every_landmark_to_its_neighbours(missing):
    points = np.delete(LANDMARKS, missing, axis=0)
    (line,) = plot.shape(jnp.asarray(points)).lines
    strokes = segments(line)
    assert len(strokes) == 63
    assert set(map(tuple, strokes.reshape(-1, 2))) == set(map(tuple, points.astype(float)))
    assert np.linalg.norm(strokes[:, 0] - strokes[:, 1], axis=1).max() < 2.6


def test_outlines_overlay_on_upright_undistorted_axes(ax):
    assert plot.shape(LANDMARKS, ax=ax, label="a") is ax
    plot.shape(LANDMARKS + 1, ax=ax, c="red", ls="--", label="b")
    assert ax.get_legend_handles_labels()[1] == ["a", "b"]
    assert (ax.lines[1].get_color(), ax.lines[1].get_linestyle()) == ("red", "--")
    assert ax.get_aspect() == 1
    assert not ax.yaxis_inverted()


def test_other_points_are_dots(ax):
    (line,) = plot.shape(SQUARE, ax=ax, linestyle="--").lines
    np.testing.assert_array_equal(line.get_xydata(), SQUARE)
    assert line.get_linestyle() == "None"


def test_a_mesh_without_depth_shows_each_edge_once(ax):
    (line,) = plot.shape(SQUARE, triangles=HALVES, ax=ax).lines
    assert len(segments(line)) == 5


def test_the_renderer_shows_the_nearer_of_two_crossing_planes():
    x, y = SQUARE.T
    rising, falling = np.column_stack([x, y, x, y]), np.column_stack([x, y, 1 - x, -y])
    image, covered, _ = render(np.concatenate([rising[HALVES], falling[HALVES]]), 16)
    centers = (np.arange(16) + 0.5) / 16
    assert covered.sum() == 16 * 16
    np.testing.assert_allclose(image[:16, :16, 0], np.outer(centers, np.sign(centers - 0.5)))


@pytest.mark.parametrize("triangles", [HALVES, HALVES[:, ::-1]])
def test_light_comes_from_above_whatever_the_winding(ax, triangles):
    plot.shape(SQUARE, triangles=triangles, depth=-SQUARE[:, 1], ax=ax, linestyle="--")
    plot.shape(SQUARE + 2, triangles=triangles, depth=SQUARE[:, 1], ax=ax, label="downwards")
    assert 1 > pixel(ax, 0.5, 0.5).mean() > pixel(ax, 2.5, 2.5).mean() + 0.2
    assert ax.get_legend_handles_labels()[1] == ["downwards"]


@pytest.mark.parametrize("scale", [[0, 1], [1, 0], [0, 0]])
def test_a_collapsed_mesh_is_in_view_and_covers_nothing(ax, scale):
    plot.shape(SQUARE * scale, triangles=HALVES, depth=np.zeros(4), ax=ax)
    ax.figure.canvas.draw()
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    assert left <= 0 <= scale[0] <= right < np.inf
    assert bottom <= 0 <= scale[1] <= top < np.inf
    np.testing.assert_array_equal(pixel(ax, 0.1 * left + 0.9 * right, 0.1 * bottom + 0.9 * top), 1)


def test_modes_are_two_sigmas_either_way_at_one_scale(model):
    panels = plot.modes(model)
    assert len(panels) == 6
    assert len({(panel.get_xlim(), panel.get_ylim()) for panel in panels}) == 1
    step = 2 * np.sqrt(model.variances[2]) * model.modes[2]
    for line, points in zip(panels[2].lines, [model.mean + step, model.mean - step], strict=True):
        np.testing.assert_allclose(line.get_xydata()[:17], points[:17], atol=1e-5)


def test_modes_of_a_mesh_stand_apart_on_the_given_axes():
    faces = synthetic_faces(10, 200)
    _, axes = plt.subplots(1, 2, figsize=(2, 1))
    depth = faces.points.mean(0)[:, 2]
    panels = plot.modes(pca(faces.points), triangles=faces.triangles, depth=depth, axes=axes)
    assert list(panels) == list(axes)
    plus, minus = (image.get_extent() for image in panels[0].images)
    bottom, top = panels[0].get_ylim()
    assert bottom <= minus[2] < minus[3] < plus[2] < plus[3] <= top


def test_spectrum_shows_shares_and_their_running_total(model, ax):
    plot.spectrum(model, ax=ax)
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], model.explained)
    (total,) = ax.figure.axes[1].lines
    np.testing.assert_allclose(total.get_ydata(), np.cumsum(model.explained), rtol=1e-6)
    shares = ax.transAxes.inverted().transform(ax.transData.transform([(8, model.explained[-1])]))
    assert shares[0, 1] > 0.05  # The smallest bar is no sliver.


def test_a_3d_shape_is_seen_from_the_front_and_the_side(ax):
    face = synthetic_faces(1).points[0, :40]
    for points in face, 1.1 * face:
        plot.shape(points, ax=ax, label="a")
    front, side, _, larger = (line.get_xydata() for line in ax.lines)
    shift = side[0, 0] - face[0, 2]
    np.testing.assert_allclose(front, face[:, :2])
    np.testing.assert_allclose(
        [side, larger],
        np.multiply.outer([1, 1.1], face[:, [2, 1]]) + np.array([shift, 0]),
        atol=1e-5,
    )
    assert side[:, 0].min() > front[:, 0].max()
    assert ax.lines[0].get_color() == ax.lines[1].get_color() != ax.lines[2].get_color()
    assert ax.get_legend_handles_labels()[1] == ["a", "a"]


def test_modes_of_other_landmarks_are_arrows_of_the_stated_length():
    model = pca(synthetic_faces(20).points[:, :40])
    panels = plot.modes(model, num_modes=3)
    sigmas = float(panels[0].get_legend().get_texts()[1].get_text().strip("+σ"))
    (arrows,) = panels[2].collections
    expected = sigmas * np.sqrt(model.variances[2]) * model.modes[2]
    np.testing.assert_allclose(np.column_stack([arrows.U, arrows.V]), expected, atol=1e-5)
    np.testing.assert_allclose(arrows.get_offsets(), model.mean)


def shown(ax):
    """The labels that are drawn, of which none may touch another."""
    ax.figure.canvas.draw()
    texts = ax.artists[0].placed(ax.figure.canvas.get_renderer())
    boxes = [Text.get_window_extent(text) for text in texts]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    return {text.get_text(): text.xy for text in texts}


def test_point_labels_do_not_overlap_the_title():
    points = np.array([[0, 0], [-0.3, -1], [0.3, -1], [0, -2]])
    ax = plot.scatter(points[None], labels=["top", "a", "b", "c"])
    ax.set_ylim(top=0.02)
    ax.set_title("A title above the top point")
    assert "top" in shown(ax)
    texts = ax.artists[0].placed(ax.figure.canvas.get_renderer())
    assert not ax.title.get_window_extent().count_overlaps(list(map(Text.get_window_extent, texts)))


def test_a_scatter_has_the_known_points_their_numbers_and_a_true_scale():
    shapes = 30 * SQUARE + np.random.default_rng(0).normal(size=(9, 4, 2))
    shapes[0, 1] = np.nan
    ax = plot.scatter(shapes)
    cloud, mean, bar = (line.get_xydata() for line in ax.lines)
    np.testing.assert_array_equal(cloud, np.delete(shapes.reshape(-1, 2), 1, axis=0))
    np.testing.assert_allclose(mean, np.nanmean(shapes, axis=0))
    np.testing.assert_allclose([shown(ax)[number] for number in "0123"], mean)
    assert np.ptp(bar[:, 0]) == pytest.approx(float(ax.texts[0].get_text()))


def test_scores_are_named_without_overprinting(model):
    scores = np.random.default_rng(0).normal(size=(25, 8))
    names = [f"$a_very_long_name_of_the_study_and_its_specimen_{row:02}" for row in range(25)]
    ax = plot.scores(model, scores, names=names)
    np.testing.assert_array_equal(ax.lines[-1].get_xydata(), scores[:, :2])
    assert len(shown(ax)) > 5
    for name, place in shown(ax).items():
        np.testing.assert_array_equal(place, scores[int(name[-2:]), :2])


def test_errors_colour_each_landmark_on_the_bars_scale():
    errors = np.random.default_rng(0).uniform(size=68)
    ax = plot.errors(LANDMARKS, errors, vmax=2, label="cm")
    bar, worst = ax.figure.axes[1], errors.argmax()
    assert (bar.get_ylabel(), bar.get_ylim()) == ("cm", (0, 2))
    expected = plt.get_cmap("viridis")(errors[worst] / 2)[:3]
    np.testing.assert_allclose(pixel(ax, *LANDMARKS[worst]), expected, atol=0.02)


@pytest.mark.parametrize("depth", [np.repeat([1, 0], 4), None])
def test_errors_on_the_far_side_are_hidden(ax, depth):
    triangles = np.vstack([HALVES, HALVES[:, ::-1] + 4])
    errors = np.repeat([0, 1], 4)
    plot.errors(np.tile(SQUARE, (2, 1)), errors, triangles=triangles, depth=depth, ax=ax)
    np.testing.assert_allclose(pixel(ax, 0.7, 0.3), plt.get_cmap("viridis")(0)[:3], atol=0.06)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda _: plot.shape(np.zeros((5, 4))), r"points must have shape \(ℓ, 2\)"),
        (lambda _: plot.shape(np.zeros((4, 3)), depth=np.ones(4)), "leave out depth"),
        (lambda _: plot.scatter([SQUARE], labels="ab"), "labels must have 4"),
        (lambda model: plot.scores(model, np.ones((5, 2))), "coefficients must have shape"),
        (lambda _: plot.shape(SQUARE * np.nan), "points must be finite"),
        (lambda _: plot.shape(SQUARE, triangles=HALVES + 1), "indices from 0 to 3"),
        (lambda _: plot.shape(SQUARE, triangles=HALVES, depth=[1, 2]), "depth"),
        (lambda _: plot.errors(SQUARE, [1, 2]), "errors must have shape"),
        (lambda _: plot.errors(SQUARE, -np.ones(4)), "negative"),
        (lambda _: plot.errors(SQUARE, np.ones(4), vmax=0), "vmax"),
        (lambda model: plot.modes(model, num_modes=9), "num_modes must be from 1 to 8"),
        (lambda model: plot.modes(model, num_modes=2, axes=[plt.gca()]), "too few"),
    ],
)
def test_bad_input_is_named(model, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(model)


def test_a_real_heads_skin_hides_its_teeth_and_the_back_of_its_skull(data, ax):
    with np.load(data / "ict-facekit" / "ict_dense_model.npz") as head:
        points, triangles, landmarks = head["neutral"], head["triangles"], head["landmarks68"]
    depth = points[:, 2]
    distance = depth.max() - depth
    plot.errors(points[:, :2], distance, triangles=triangles, depth=depth, ax=ax, vmax=10)
    for landmark in landmarks[[30, 51, 57]]:
        expected = plt.get_cmap("viridis")(distance[landmark] / 10)[:3]
        np.testing.assert_allclose(pixel(ax, *points[landmark, :2]), expected, atol=0.15)
