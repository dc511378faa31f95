"""The same jobs in well-vectorised NumPy, as peers to race and as independent checks."""

import numpy as np


def centered(shapes):
    weights = np.full(shapes.shape[1], 1 / shapes.shape[1], shapes.dtype)
    return shapes - (weights @ shapes)[:, None]


def whitened(shapes, moment):
    """The stack `(3n, points)` whose Gram matrix is S, in one product and one subtraction."""
    values, vectors = np.linalg.eigh(np.asarray(moment, float))
    factor = (vectors * np.sqrt(values.clip(0) / len(shapes))).astype(shapes.dtype)
    stack = (factor.T @ shapes.mT).reshape(-1, shapes.shape[1])
    stack -= stack.mean(1, keepdims=True)
    return stack


def leading_pair(gram):
    values, vectors = np.linalg.eigh(gram)
    return vectors[:, -2:] * np.sqrt(values[-2:])


def cpa_by_gram(shapes, moment):
    stack = whitened(shapes, moment)
    return leading_pair(stack.T @ stack)


def cpa_by_randomized_svd(shapes, moment):
    from sklearn.utils.extmath import randomized_svd

    _, values, vectors = randomized_svd(whitened(shapes, moment), 2, n_iter=1, random_state=0)
    return vectors.T * values


def exact_cpa(shapes, moment):
    """The affine mean, up to a turn, and its energy, by subspace iteration in float64."""
    stack = whitened(shapes.astype(float), moment)
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(stack.shape[1], 12)))[0]
    for _ in range(300):
        images = stack.T @ (stack @ basis)
        values, vectors = np.linalg.eigh(basis.T @ images)
        best = basis @ vectors[:, -2:]
        if np.linalg.norm(images @ vectors[:, -2:] - best * values[-2:]) < 1e-9 * values[-2]:
            break
        basis = np.linalg.qr(images)[0]
    return best * np.sqrt(values[-2:]), np.vdot(stack, stack) - values[-2:].sum()


def similarity_gpa_2d(shapes):
    """The full Procrustes mean in closed form, with points as complex numbers."""
    points = np.ascontiguousarray(shapes).view(np.result_type(shapes, 1j))[..., 0]
    points = points - points.mean(1, keepdims=True)
    values, vectors = np.linalg.eigh(points.T @ points.conj() / len(points))
    mean = vectors[:, -1] * np.sqrt(values[-1])
    return np.stack([mean.real, mean.imag], axis=1)


def _turned_onto_mean(stack, tol):
    """Alternation with batched SVDs. `stack` has a row for each axis of each centred shape."""
    count = len(stack) // 3
    mean, change = stack[:3].T, np.inf
    while change > tol:
        u, _, vt = np.linalg.svd((stack @ mean).reshape(count, 3, 3))
        u[..., -1] *= np.sign(np.linalg.det(u @ vt))[:, None]
        previous, mean = mean, ((u @ vt).reshape(-1, 3).T @ stack).T / count
        change = np.linalg.norm(mean - previous) / np.linalg.norm(mean)
    return mean, u @ vt


def _centered_planes(shapes):
    """A copy of the shapes laid out for BLAS."""
    planes = np.ascontiguousarray(shapes.mT)
    planes -= planes.mean(2, keepdims=True)
    return planes


def rigid_gpa_3d(shapes, tol):
    return _turned_onto_mean(_centered_planes(shapes).reshape(-1, shapes.shape[1]), tol)[0]


def tangent_rows(shapes, tol):
    """GPA as in geomorph: one size, turns onto the mean, and into its tangent space."""
    planes = _centered_planes(shapes)
    planes /= np.sqrt(np.einsum("ndj,ndj->n", planes, planes))[:, None, None]
    mean, turns = _turned_onto_mean(planes.reshape(-1, shapes.shape[1]), tol)
    rows, axis = (turns.mT @ planes).reshape(len(shapes), -1), mean.T.ravel()
    rows -= np.outer(rows @ axis, axis / (axis @ axis))
    return rows


def model_3d(shapes, num_modes, rounds="auto"):
    """The shares of the variance, by that and scikit-learn's randomised PCA."""
    from sklearn.decomposition import PCA

    options = {"svd_solver": "randomized", "iterated_power": rounds, "random_state": 0}
    pca = PCA(num_modes, copy=False, **options).fit(tangent_rows(shapes, 1e-6))
    return pca.explained_variance_ratio_


def projections(shapes, num_views, seed=0):
    """Random views from `common.DOMAIN` of each centred shape, as `(n * num_views, 2, points)`."""
    rng, count = np.random.default_rng(seed), (len(shapes), num_views)
    yaw = rng.uniform(-np.pi / 3, np.pi / 3, count).astype(shapes.dtype)
    sine = rng.uniform(-np.sin(np.pi / 9), np.sin(np.pi / 9), count).astype(shapes.dtype)
    cos, sin = np.cos(yaw), np.sin(yaw)
    rows = [cos, 0 * cos, sin, sine * sin, np.sqrt(1 - sine**2), -sine * cos]
    cameras = np.stack(rows, axis=-1).reshape(len(shapes), -1, 3)
    return (cameras @ centered(shapes).mT).reshape(-1, 2, shapes.shape[1])


def sampled_pa(shapes, num_views):
    stack = projections(shapes, num_views).reshape(-1, shapes.shape[1])
    return leading_pair(stack.T @ stack * (2 / len(stack)))


def sampled_model(shapes, num_views, num_modes):
    """The modes and the mean of aligned random projections, by scikit-learn's randomised PCA."""
    from sklearn.decomposition import PCA

    images = projections(shapes, num_views)
    points = images[:, 0] + 1j * images[:, 1]
    mean = points.mean(0)
    for _ in range(3):
        mean = (points @ mean.conj()).conj() @ points
        mean *= np.linalg.norm(points[::50]) / np.linalg.norm(mean) / len(points[::50]) ** 0.5
    sizes = np.einsum("naj,naj->n", images, images)
    points *= ((points @ mean.conj()).conj() / sizes)[:, None]
    rows, along = points.view(shapes.dtype), mean.view(shapes.dtype) / np.linalg.norm(mean)
    rows -= np.outer(rows @ along, along)
    pca = PCA(num_modes, svd_solver="randomized", copy=False, random_state=0).fit(rows)
    return pca.components_, along.reshape(-1, 2)


def textbook_gpa(shapes, tol, scale):
    """Generalised Procrustes analysis as it is usually vectorised: align all, average, repeat."""
    shapes = centered(shapes)
    mean, change = shapes[0], np.inf
    while change > tol:
        u, values, vt = np.linalg.svd(shapes.mT @ mean)
        signs = np.sign(np.linalg.det(u @ vt))
        u[..., -1] *= signs[:, None]
        values[:, -1] *= signs
        factors = values.sum(1) if scale else np.ones_like(signs)
        factors /= np.sqrt(np.mean(factors**2))
        previous, mean = mean, (shapes @ (u @ vt * factors[:, None, None])).mean(0)
        change = np.linalg.norm(mean - previous) / np.linalg.norm(mean)
    return mean


def textbook_sampled_pa(shapes, num_views):
    """Rotations from SciPy, then every projection, then their Gram matrix."""
    from scipy.spatial.transform import Rotation

    rng, count = np.random.default_rng(0), len(shapes) * num_views
    yaw, sine = rng.uniform(-1, 1, (2, count)) * [[np.pi / 3], [np.sin(np.pi / 9)]]
    rotations = Rotation.from_euler("yx", np.stack([yaw, np.arcsin(sine)], axis=1)).as_matrix()
    cameras = rotations[:, :2].astype(shapes.dtype).reshape(len(shapes), -1, 3)
    stack = (cameras @ centered(shapes).mT).reshape(-1, shapes.shape[1])
    return leading_pair(stack.T @ stack / count)


def incomplete_cpa(shapes, weights, moment, tol):
    """The affine alternation with a small solve for each point, on a weighted, centred copy."""
    count, length, _ = shapes.shape
    weights, moment = weights.astype(shapes.dtype), np.asarray(moment, shapes.dtype)
    masses, stack = weights.sum(1), np.ascontiguousarray(shapes.transpose(2, 0, 1))
    np.copyto(stack, 0, where=weights == 0)
    stack -= (np.einsum("anj,nj->an", stack, weights) / masses)[..., None]
    stack *= weights
    totals = weights.sum(0)
    mean, change = (stack[:2].sum(1) / totals).T, np.inf
    stack = stack.reshape(-1, length)
    while change > tol:
        x, y = mean.T
        sx, sy, xx, xy, yy = np.stack([x, y, x * x, x * y, y * y]) @ weights.T
        centroids = np.stack([sx, sy]) / masses
        xx, xy, yy = xx - sx * centroids[0], xy - sx * centroids[1], yy - sy * centroids[1]
        inverse = np.array([[yy, -xy], [-xy, xx]]) / (xx * yy - xy * xy)
        maps = np.einsum("bcn,can->ban", inverse, (mean.T @ stack.T).reshape(2, 3, count))
        y3 = moment @ maps
        y2 = np.einsum("ban,can->bcn", maps, y3)
        table = np.vstack([y2.reshape(4, -1), np.einsum("bcn,cn->bn", y2, centroids)]) @ weights
        sides = y3.reshape(2, -1) @ stack + table[4:]
        new = np.linalg.solve(table[:4].T.reshape(-1, 2, 2), sides.T[..., None])[..., 0]
        values, vectors = np.linalg.eigh(table[:4].sum(1).reshape(2, 2) / masses.sum())
        new = (new - totals @ new / totals.sum()) @ (vectors * values**0.5) @ vectors.T
        mean, change = new, np.linalg.norm(new - mean) / np.linalg.norm(new)
    return mean


def perspective_images(shapes, views):
    """Rows of x or y, about a megabyte at a time, each scaled by the root of its weight."""
    rotations, weights, distances = (
        np.asarray(a, shapes.dtype) for a in (views.rotations, views.weights, views.distances)
    )
    scales = np.stack([np.sqrt(weights / len(shapes))] * 2 + [-1 / distances])
    cameras = (rotations.swapaxes(0, 1) * scales[..., None]).reshape(-1, 3)
    step = max(1, 2**18 // (len(cameras) * shapes.shape[1]))
    for start in range(0, len(shapes), step):
        seen = cameras @ centered(shapes[start : start + step]).reshape(-1, 3).T
        seen = seen.reshape(3, -1, shapes.shape[1])
        seen[2] += 1
        seen[:2] /= seen[2]
        yield seen[:2].reshape(-1, shapes.shape[1])


def perspective_cpa(shapes, views):
    """The affine mean and its energy, in one pass: by the Gram matrix, or from a good start."""
    length = shapes.shape[1]
    if length < 200:
        gram = sum(rows.T @ rows for rows in perspective_images(shapes, views))
        gram = centered(centered(gram[None]).mT)[0]
        mean = leading_pair(gram)
        return mean, np.trace(gram) - np.sum(mean**2)
    (rows,) = perspective_images(shapes.mean(0, keepdims=True), views)
    rows = rows - rows.mean(1, keepdims=True)
    basis = np.linalg.qr(rows.T @ np.linalg.eigh(rows @ rows.T)[1][:, -7:])[0]
    columns, images, trace = np.hstack([basis, 0 * basis[:, :1] + length**-0.5]), 0, 0.0
    for rows in perspective_images(shapes, views):
        table = rows @ columns
        images += table[:, :-1].T @ rows
        trace += float(np.vdot(rows, rows)) - float(np.vdot(table[:, -1], table[:, -1]))
    images -= images.mean(1, keepdims=True)
    values, vectors = np.linalg.eigh(images @ basis)
    mean = images.T @ vectors[:, -2:] / np.sqrt(values[-2:])
    return mean, trace - np.sum(mean**2)


def em_model(shapes, weights, count, tol=1e-3):
    """The EM of `fit_model` for 2D shapes with a mask: its mean, spreads and noise variance."""
    length, dtype = shapes.shape[1], shapes.dtype
    trust, size = weights.astype(dtype), count + 4
    points = np.where(weights[..., None] > 0, shapes, 0).view(np.result_type(dtype, "c8"))[..., 0]
    points = (points - (points.sum(1) / trust.sum(1))[:, None]) * trust
    squares = np.vecdot(points, points).real / length
    mean = points[trust.sum(1).argmax()]
    spreads = np.random.default_rng(0).uniform(-0.01, 0.01, (count, 2 * length))
    spreads, noise, before = spreads.astype(dtype).view(points.dtype), 0.01 / length, 0
    (rows, columns), places = np.triu_indices(size), np.empty((size, size), int)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    upper, is_spread = np.triu_indices(size + 1), np.arange(size) >= 4
    for _ in range(500):
        mean = (mean - mean.mean()) / mean.std()
        poses = np.stack([mean, 1j * mean, 0 * mean + 1, 0 * mean + 1j])
        spreads = spreads - (spreads @ poses.conj().T).real @ poses / length
        variances, axes = np.linalg.eigh((spreads @ spreads.conj().T).real / length)
        spreads, after = axes.T @ spreads, np.append(variances, 0) + noise
        if np.mean(abs(after - before) / after) <= tol:
            break
        basis, before = np.vstack([poses, spreads]), after

        grams = (trust @ ((basis[rows] * basis[columns].conj()).real.T / length))[:, places]
        inverses = np.linalg.inv(grams + np.diag(noise * is_spread).astype(dtype))
        moments = points @ (basis.conj().T / length)
        cross = moments[:, 0]
        for is_first in (True, False):
            turns = cross.conj() / squares
            sides = (turns[:, None] * moments).real - grams[:, 0]
            values = np.einsum("nab,nb->na", inverses, sides)
            if is_first:
                cross = cross + np.einsum("nk,nk->n", values[:, 4:], moments[:, 4:])
                cross /= np.sqrt(1 + values[:, 4:] ** 2 @ variances)
        offsets = (turns[:, None] * points - mean * trust).view(dtype)
        misfits = offsets - (values @ basis.view(dtype)) * np.repeat(trust, 2, axis=1)
        settled = size * len(points) - noise * np.einsum("nkk->", inverses[:, 4:, 4:])

        values = np.hstack([values, np.ones((len(points), 1), dtype)])
        products = values[:, upper[0]] * values[:, upper[1]]
        products[:, upper[1] < size] += noise * inverses[:, rows, columns]
        table = np.empty((length + 1, size + 1, size + 1), dtype)
        sums = np.vstack([trust.T @ products, products.mean(0)])
        table[:, *upper] = table[:, *upper[::-1]] = sums
        sides = (values[:, 4:].T @ offsets).view(points.dtype).T
        sides = sides - np.einsum("jkp,pj->jk", table[:-1, 4:, :4], poses)
        sides = np.ascontiguousarray(sides)[..., None].view(dtype)
        solved = np.linalg.solve(table[:-1, 4:, 4:], sides).view(points.dtype)[..., 0].T
        center = table[-1, -1, 4:-1]
        mean = mean + solved[-1] + center @ solved[:-1]
        covariance = table[-1, 4:-1, 4:-1] - np.outer(center, center)
        spreads = np.linalg.cholesky(covariance).T @ solved[:-1]
        noise = float(np.vdot(misfits, misfits) / length + noise * settled) / (2 * weights.sum())
        noise = float(noise)
    return mean, spreads[::-1], noise


def head_poses(photos, mean, modes, variances, noise, rounds=7):
    """The rotations of a 3D model, by batched Gauss–Newton from an affine camera."""
    count, dtype = len(photos), photos.dtype
    size, photos = np.sqrt(np.sum(mean**2) / len(mean)), centered(photos)
    basis = np.vstack([mean[None], modes * np.sqrt(variances)[:, None, None]]) / size
    u, stretches, vt = np.linalg.svd(photos.mT @ np.linalg.pinv(basis[0]).T, full_matrices=False)
    turns = u @ vt
    turns = np.hstack([turns, np.cross(turns[:, :1], turns[:, 1:])])
    values = np.zeros((count, len(basis)), dtype)
    values[:, 0] = stretches.mean(1)
    ridge = np.diag(np.r_[0, [noise**2] * len(modes), 0, 0, 0]).astype(dtype)
    spins = np.cross(np.eye(3)[:, None], np.eye(3)).astype(dtype)
    for _ in range(rounds):
        seen = (basis.reshape(-1, 3) @ turns[:, :2].mT).reshape(count, len(basis), -1)
        shapes = np.tensordot(values, basis, 1) @ turns.mT
        spun = (shapes[:, None] @ spins[:, :2].mT).reshape(count, 3, -1)
        jacobians, gaps = np.hstack([seen, spun]), (photos - shapes[..., :2]).reshape(count, -1, 1)
        sides = jacobians @ gaps - (np.pad(values, ((0, 0), (0, 3))) @ ridge)[..., None]
        steps = np.linalg.solve(jacobians @ jacobians.mT + ridge, sides)[..., 0]
        values += steps[:, :-3]
        half, eye = np.tensordot(steps[:, -3:], spins, 1) / 2, np.eye(3, dtype=dtype)
        turns = np.linalg.solve(eye - half, eye + half) @ turns
    return turns
