"""`load_shapes` and `fit` in an environment that has no optional package."""

import importlib.util
import tempfile
from pathlib import Path

import numpy as np
import trimesh

import cpax

assert not importlib.util.find_spec("matplotlib")
assert not importlib.util.find_spec("PIL")
faces = cpax.synthetic_faces(4, 500)
with tempfile.TemporaryDirectory() as folder:
    for index, suffix in enumerate(["obj", "ply", "off", "glb"]):
        mesh = trimesh.Trimesh(faces.points[index], faces.triangles, process=False)
        mesh.export(Path(folder, f"{index}.{suffix}"))
    loaded = cpax.load_shapes(folder)
np.testing.assert_allclose(loaded.points, faces.points, atol=1e-5)
face = loaded.points[0]
mean = cpax.fit(face, cpax.Domain()).mean
np.testing.assert_allclose(mean, (face - face.mean(0))[:, :2], atol=1e-4)
