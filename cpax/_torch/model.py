"""A shape model as a frozen PyTorch module."""

import json
import os
from collections.abc import Callable
from functools import wraps
from typing import Any, Self

import jax
import numpy as np
import torch

from .._geometry.transform import Transform
from .._model import shape_model as core
from .bridge import call
from .exchange import on_host


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function, assigned=("__name__", "__doc__"))
    def method(self: "ShapeModel", *args: Any, **kwargs: Any) -> Any:
        return call(function, self._tree(), *args, **kwargs)

    return method


def _sample(model: core.ShapeModel, seed: Any, *args: Any, y_down: bool) -> Any:
    return model.sample(jax.random.key(seed), *args, y_down=y_down)


class ShapeModel(torch.nn.Module):
    """A `cpax.ShapeModel` for tensors. Calling it is `reconstruct`.

    Its arrays are buffers, so no optimiser moves them, they follow `.to(...)`, and they are in the
    `state_dict`, with the transform and the labels. The methods are the model's own, and pass
    gradients to their arguments.

    Example:
        >>> faces = cpax.synthetic_faces(100).points
        >>> prior = cpax.torch.ShapeModel(cpax.fit_model(faces[..., :2], num_modes=20))
        >>> guess = torch.randn(8, 68, 2, requires_grad=True)
        >>> (-prior.log_prob(guess)).mean().backward()
        >>> list(prior.parameters()), guess.grad.shape
        ([], torch.Size([8, 68, 2]))
    """

    mean: torch.Tensor
    modes: torch.Tensor
    variances: torch.Tensor
    total_variance: torch.Tensor
    point_weights: torch.Tensor
    triangles: torch.Tensor | None

    def __init__(self, model: core.ShapeModel) -> None:
        super().__init__()
        if not isinstance(model, core.ShapeModel):
            raise ValueError(
                f"model must be a cpax.ShapeModel, as from fit_model, not {type(model).__name__}. "
                "For a file, use cpax.torch.ShapeModel.load(path)"
            )
        for name in (*core.ARRAYS, "triangles"):
            array = on_host(getattr(model, name))
            self.register_buffer(name, None if array is None else torch.from_numpy(np.array(array)))
        self.transform = model.transform
        self.labels = None if model.labels is None else [str(label) for label in model.labels]

    encode = _method(core.ShapeModel.encode)
    decode = _method(core.ShapeModel.decode)
    forward = reconstruct = _method(core.ShapeModel.reconstruct)
    complete = _method(core.ShapeModel.complete)
    log_prob = _method(core.ShapeModel.log_prob)
    explained = property(_method(vars(core.ShapeModel)["explained"].fget))

    def sample(
        self,
        num_shapes: int | None = None,
        pose: Transform | None = None,
        *,
        generator: torch.Generator | None = None,
        y_down: bool = False,
    ) -> torch.Tensor:
        """One random shape, or `num_shapes` of them. The seed comes from PyTorch."""
        device = generator.device if generator else None
        seed = torch.randint(2**31 - 1, (), generator=generator, device=device, dtype=torch.int32)
        return call(_sample, self._tree(), seed, num_shapes, pose, y_down=y_down)

    def flip(self) -> Self:
        """The mirror image of the model, with y negated."""
        return type(self)(self.to_jax().flip()).to(self.mean)

    def truncate(self, num_modes: int) -> Self:
        """The model of the first `num_modes` modes."""
        return type(self)(self.to_jax().truncate(num_modes)).to(self.mean)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write cpax's own model file."""
        self.to_jax().save(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read cpax's own model file."""
        return cls(core.ShapeModel.load(path))

    def to_jax(self) -> core.ShapeModel:
        """A copy as a `cpax.ShapeModel`, such as `cpax.plot` and `fit_model(prior=...)` take."""
        model, triangles = jax.tree.map(
            lambda tensor: on_host(tensor).copy(), (self._tree(), self.triangles)
        )
        return core.replace_unchecked(model, triangles=triangles, labels=self.labels)

    def get_extra_state(self) -> torch.Tensor:
        # As bytes, since many tools expect nothing but tensors in a `state_dict`.
        return torch.tensor(list(json.dumps([self.transform, self.labels]).encode())).byte()

    def set_extra_state(self, state: torch.Tensor) -> None:
        self.transform, self.labels = json.loads(bytes(state.byte().tolist()))

    def extra_repr(self) -> str:
        return f"modes={tuple(self.modes.shape)}, transform={self.transform!r}"

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """What `.to(...)` calls. Variances in pixels or in metres can be beyond float16."""
        before = {
            name: getattr(self, name) for name in ("variances", "total_variance", "triangles")
        }
        super()._apply(fn, recurse)
        for name, old in before.items():
            new = getattr(self, name)
            if old is not None and (new.element_size() < 4 or name == "triangles"):
                setattr(self, name, old.to(new.device))
        return self

    def _tree(self) -> core.ShapeModel:
        arrays: Any = {name: getattr(self, name) for name in core.ARRAYS}
        return core.create_unchecked(core.ShapeModel, **arrays, transform=self.transform)


torch.serialization.add_safe_globals([ShapeModel])
