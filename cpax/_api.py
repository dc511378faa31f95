"""The public names."""

from ._faces import synthetic_faces
from ._files import Shapes, load_shapes, pack_shapes, save_shapes
from ._geometry.align import align
from ._geometry.transform import Transform
from ._jobs.baselines import fit_pa, fit_sampled_pa
from ._jobs.energy import Integrals, energy, integrals
from ._jobs.fit import fit
from ._jobs.fit_model import fit_model
from ._jobs.inspect import Inspection, inspect_shapes
from ._jobs.poses import align_shapes
from ._jobs.projections import project, residuals
from ._jobs.spreading import shard_shapes
from ._model.shape_model import Encoding, ShapeModel
from ._solvers.alternating import Alternating
from ._solvers.gradient import Gradient
from ._solvers.solve import Solution, Status
from ._solvers.spectral import Spectral
from ._views.domain import Domain
from ._views.views import Views

__all__ = [
    "Alternating",
    "Domain",
    "Encoding",
    "Gradient",
    "Inspection",
    "Integrals",
    "ShapeModel",
    "Shapes",
    "Solution",
    "Spectral",
    "Status",
    "Transform",
    "Views",
    "align",
    "align_shapes",
    "energy",
    "fit",
    "fit_model",
    "fit_pa",
    "fit_sampled_pa",
    "inspect_shapes",
    "integrals",
    "load_shapes",
    "pack_shapes",
    "project",
    "residuals",
    "save_shapes",
    "shard_shapes",
    "synthetic_faces",
]
