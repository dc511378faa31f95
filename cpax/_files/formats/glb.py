"""Binary glTF, through trimesh, after refusing what trimesh would read wrongly."""

import io
import json
import re
import struct
from typing import Any

import numpy as np

from ..contents import Contents, File
from ..errors import CUT_SHORT
from ..mesh import NO_TRIANGLES

_POINTS, _TRIANGLES, _STRIP = 0, 4, 5
# Extensions that leave the vertices as trimesh reads them.
_HARMLESS = re.compile(r"(KHR|EXT|MSFT)_(materials|texture|lights)_|KHR_mesh_quantization")


def read_glb(file: File) -> Contents:
    data = file.path.read_bytes()
    try:
        magic, version, length, json_length = struct.unpack_from("<4s3I", data)
        if (magic, version) != (b"glTF", 2) or length > len(data):
            raise ValueError("no whole version 2 file")
        header = json.loads(data[20 : 20 + json_length])
        feature = _unreadable_feature(header)
        if not feature:
            if any(accessor["count"] > len(data) for accessor in header.get("accessors", [])):
                raise ValueError("its header promises more data than there is")
            return _read_scene(data, header)
    except Exception as error:  # trimesh raises whatever its parser trips over
        raise ValueError(f"is not valid GLB ({error}): {CUT_SHORT}") from None
    raise ValueError(f"uses {feature}; export it without them, or as OBJ or PLY")


def _primitives(header: dict[str, Any]) -> list[dict[str, Any]]:
    return [primitive for mesh in header.get("meshes", []) for primitive in mesh["primitives"]]


def _unreadable_feature(header: dict[str, Any]) -> str | None:
    primitives = _primitives(header)
    accessors = [header["accessors"][item["attributes"]["POSITION"]] for item in primitives]
    unknown = [name for name in header.get("extensionsRequired", []) if not _HARMLESS.match(name)]
    unreadable = {
        f"the extensions {', '.join(unknown)}": bool(unknown),
        "instances that are placed by an extension": any(
            "EXT_mesh_gpu_instancing" in node.get("extensions", {})
            for node in header.get("nodes", [])
        ),
        "compressed or sparse vertices": any(
            "bufferView" not in accessor or "sparse" in accessor or accessor.get("normalized")
            for accessor in accessors
        ),
        "data in other files or in extensions": any(
            "uri" in buffer or buffer.get("extensions") for buffer in header.get("buffers", [])
        ),
        "lines or triangle fans": any(
            primitive.get("mode", _TRIANGLES) not in (_POINTS, _TRIANGLES, _STRIP)
            for primitive in primitives
        ),
        "active morph targets": any(
            any(item.get("weights", []))
            for item in header.get("meshes", []) + header.get("nodes", [])
        ),
    }
    return next((feature for feature, used in unreadable.items() if used), None)


def _read_scene(data: bytes, header: dict[str, Any]) -> Contents:
    import trimesh

    scene = trimesh.load_scene(io.BytesIO(data), "glb", process=False, skip_materials=True)
    points: list[np.ndarray] = []
    triangles = [NO_TRIANGLES]
    parts, places = iter(scene.geometry.values()), _placements(header)
    for index, mesh in enumerate(header.get("meshes", [])):
        pieces = [(item["attributes"]["POSITION"], next(parts)) for item in mesh["primitives"]]
        for matrix in (matrix for owner, matrix in places if owner == index):
            # A mesh with several materials is several primitives that may share their vertices.
            starts: dict[int, int] = {}
            for accessor, part in pieces:
                if accessor not in starts:
                    starts[accessor] = sum(map(len, points))
                    points.append(np.asarray(part.vertices) @ matrix[:3, :3].T + matrix[:3, 3])
                faces = np.asarray(getattr(part, "faces", NO_TRIANGLES))
                triangles.append(faces + starts[accessor])
    if not points:
        raise ValueError("its scene has no mesh")
    return Contents(np.concatenate(points), lambda: np.concatenate(triangles))


def _placements(header: dict[str, Any]) -> list[tuple[int, np.ndarray]]:
    """The mesh and the world matrix of each node that has one, in the order of the nodes.

    trimesh's own graph moves skinned meshes, which glTF forbids, and loses a camera's node.
    """
    from trimesh.transformations import quaternion_matrix, translation_matrix

    roots = header["scenes"][header.get("scene", 0)].get("nodes", []) if "scenes" in header else []
    nodes, pending, matrices = header.get("nodes", []), [(i, np.eye(4)) for i in roots], {}
    while pending:
        index, matrix = pending.pop()
        if index in matrices:
            raise ValueError("a node has two parents")
        node = nodes[index]
        matrices[index] = (
            matrix
            @ np.reshape(node.get("matrix", np.eye(4)), (4, 4)).T
            @ translation_matrix(node.get("translation", [0, 0, 0]))
            @ quaternion_matrix(np.roll(node.get("rotation", [0, 0, 0, 1]), 1))
            @ np.diag([*node.get("scale", [1, 1, 1]), 1])
        )
        pending += [(child, matrices[index]) for child in node.get("children", [])]
    placed = [(nodes[i], matrices[i]) for i in sorted(matrices) if "mesh" in nodes[i]]
    return [(node["mesh"], np.eye(4) if "skin" in node else matrix) for node, matrix in placed]
