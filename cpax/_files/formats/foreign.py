"""Formats that cpax does not read, and what to do with them."""

from pathlib import Path

# These hold shapes, and stop a load: passing over them would lose data unnoticed.
SHAPE_FORMATS = {
    *(".stl", ".gltf", ".fbx", ".dae", ".3ds", ".3mf", ".abc", ".usd", ".usda", ".usdc", ".usdz"),
    *(".wrl", ".vrml", ".x3d", ".vtk", ".vtp", ".vtu", ".pcd", ".drc"),
}
# So do these, unless they are the landmarks of a mesh beside them.
LANDMARK_FORMATS = {".pp", ".nts", ".dta", ".landmarkascii", ".lmk", ".mps", ".tag", ".asf", ".bnd"}
COMPRESSED = {".gz", ".bz2", ".xz", ".zst", ".zip"}


def conversion(path: Path) -> str | None:
    """Advice, with a line of code, for a container that only its own language can open."""
    suffix, name, npz = path.suffix.lower(), repr(str(path)), repr(f"{path.stem}.npz")
    tps = repr(f"{path.stem}.tps")
    if suffix in (".pkl", ".pickle"):
        code = f"numpy.savez({npz}, **pickle.load(open({name}, 'rb'), encoding='latin1'))"
        return f"a pickle can run code, so it is never loaded. If you trust it, convert it: {code}"
    if suffix == ".mat":
        arrays = f"{{k: v for k, v in scipy.io.loadmat({name}).items() if k[0] != '_'}}"
        return f"cannot read MATLAB's files. Convert it: numpy.savez({npz}, **{arrays})"
    if suffix in (".rda", ".rdata", ".rds"):
        array = f"readRDS({name})" if suffix == ".rds" else f"get(load({name}))"
        code = f"geomorph::writeland.tps({array}, {tps})"
        return f"cannot read R's files. Convert its array in R: {code}"
    return None


def unpickling(path: Path, member: str | None, is_dict: bool) -> str:
    """The same for an NPY array of objects."""
    loaded = f"numpy.load({str(path)!r}, allow_pickle=True, encoding='latin1')"
    loaded += "" if member is None else f"[{member.removesuffix('.npy')!r}]"
    arrays = f"**{loaded}.item()" if is_dict else f"numpy.stack({loaded})"
    code = f"numpy.savez({f'{path.stem}-plain.npz'!r}, {arrays})"
    return f"holds pickled objects, which are never loaded. If you trust it, convert it: {code}"
