"""Small meshes, and writers for them that share no code with the readers."""

import struct

import numpy as np
import pytest

from cpax._files import load_shapes


def grid(side=6, seed=0):
    """A bumpy sheet, as points and quads."""
    x, y = np.mgrid[:side, :side].reshape(2, -1)
    noise = np.random.default_rng(seed).normal(0, 0.05, (side * side, 3))
    starts = [i * side + j for i in range(side - 1) for j in range(side - 1)]
    return np.c_[x, y, np.sin(x)] + noise, [[i, i + side, i + side + 1, i + 1] for i in starts]


def random_mesh(seed):
    """Polygons of mixed sizes, at any scale, with two vertices that coincide and one unused."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(rng.integers(8, 40), 3)) * 10.0 ** rng.integers(-8, 9)
    points[1] = points[0]
    sizes = rng.integers(3, 7, rng.integers(1, 30))
    return points, [rng.permutation(len(points) - 1)[:size].tolist() for size in sizes]


def fans(faces):
    return [[face[0], face[i], face[i + 1]] for face in faces for i in range(1, len(face) - 1)]


def rows(values, prefix="", separator=" "):
    return "".join(prefix + separator.join(map(str, row)) + "\n" for row in values)


def obj(points, faces=()):
    return rows(points, "v ") + rows([[i + 1 for i in face] for face in faces], "f ")


def off(points, faces=()):
    counted = [[len(face), *face] for face in faces]
    return f"OFF\n{len(points)} {len(faces)} 0\n" + rows(points) + rows(counted)


def ply(points, faces=(), order=""):
    """With a property before x and before the corners, so that positions cannot be assumed."""
    name = {"": "ascii", "<": "binary_little_endian", ">": "binary_big_endian"}[order]
    header = (
        f"ply\nformat {name} 1.0\nelement vertex {len(points)}\nproperty uchar quality\n"
        "property double x\nproperty double y\nproperty double z\n"
        f"element face {len(faces)}\nproperty short flags\n"
        "property list uchar int vertex_indices\nend_header\n"
    )
    vertices = [[7, *point] for point in points]
    counted = [[9, len(face), *face] for face in faces]
    if not order:
        return (header + rows(vertices) + rows(counted)).encode()
    body = [struct.pack(order + "B3d", *row) for row in vertices]
    body += [struct.pack(f"{order}hB{row[1]}i", *row) for row in counted]
    return header.encode() + b"".join(body)


WRITERS = {
    "mesh.obj": obj,
    "mesh.off": off,
    "ascii.ply": ply,
    "little.ply": lambda points, faces=(): ply(points, faces, "<"),
    "big.ply": lambda points, faces=(): ply(points, faces, ">"),
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def refusal(source, **options):
    """The message, which must be one line, with which a load is refused."""
    with pytest.raises((ValueError, OSError)) as caught:
        load_shapes(source, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)
