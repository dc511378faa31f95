"""Hand a `ShapeModel` to menpo, as a `PCAModel`. Needs menpo."""

import numpy as np
from menpo.model import PCAModel
from menpo.shape import PointCloud

import cpax


def to_menpo(model, num_shapes):
    """The same model in menpo's coordinates, which are (y, x) with y down.

    Args:
        model: a `ShapeModel` with +y up.
        num_shapes: the weight that menpo gives this model when it is updated with more samples.
    """
    if not np.allclose(model.point_weights, 1):
        raise ValueError("menpo needs plainly orthonormal modes: fit without point_weights")
    flipped = model.flip()
    mean, modes = (np.array(array, float)[..., ::-1] for array in (flipped.mean, flipped.modes))
    return PCAModel.init_from_components(
        components=modes.reshape(len(modes), -1),
        eigenvalues=np.array(model.variances, float),
        mean=PointCloud(mean),
        n_samples=num_shapes,
        centred=True,
    )


def main():
    faces = cpax.synthetic_faces(100).points
    domain = cpax.Domain(yaw=(-60, 60), pitch=(-20, 20), degrees=True)
    model = cpax.fit_model(faces, domain, num_modes=10)
    pca = to_menpo(model, len(faces))

    print(f"menpo holds {pca.n_components} modes of {pca.mean().n_points} points.")
    # menpo knows only the modes that it was given, so its ratios are shares of this part.
    print(f"They explain {model.explained.sum():.1%} of the variance.")
    turned = pca.instance([2.0], normalized_weights=True)
    for name, shape in (("mean", pca.mean()), ("first mode at +2σ", turned)):
        print(f"Nose tip (y, x), {name}: {shape.points[30].round(2)}")
    return model, pca


if __name__ == "__main__":
    main()
