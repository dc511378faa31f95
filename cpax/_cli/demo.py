"""`cpax demo`."""

import itertools
import os
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

import cpax

from .compiling import hurry_if_small
from .files import check_outputs, say, write_all
from .judging import mean_error

_FACES, _MODES, _VIEWS = 90, 10, 10
_YAW, _PITCH = 45, 15


def run(args: Namespace) -> None:
    check_outputs([], args.plot)
    say(
        f"Fitting {_FACES} generated 3D faces, seen from every yaw within {_YAW} degrees and every "
        f"pitch within {_PITCH}.\n"
    )
    faces = cpax.synthetic_faces(_FACES).points
    hurry_if_small(faces, modes=True)
    domain = cpax.Domain(yaw=(-_YAW, _YAW), pitch=(-_PITCH, _PITCH), degrees=True)
    # Nearly all of the time goes into compiling, so that is done side by side.
    with ThreadPoolExecutor() as pool:
        learning = pool.submit(cpax.fit_model, faces, domain, num_modes=_MODES)
        sampling = pool.submit(cpax.fit_sampled_pa, jax.random.key(0), faces, domain, _VIEWS)
        exact = cpax.fit(faces, domain)
    model, error = learning.result(), mean_error(sampling.result().mean, exact.mean)
    shares = np.asarray(model.explained)
    say(
        f"Exact CPA    finds the 2D mean with no sampling, at an energy of {exact.energy:.2f}.\n"
        f"Sampled PA   lands {error:.2%} from that mean, with {_FACES * _VIEWS} random views.\n"
        f"Shape model  holds {shares.sum():.1%} of the variance in {_MODES} modes, the first "
        f"three {', '.join(f'{share:.1%}' for share in shares[:3])}.\n"
    )
    say(_draw(args.plot, exact, model))
    say("For your own meshes: cpax fit FOLDER --yaw -60 60 -o mean.npy --plot mean.png")


def _draw(name: str | None, exact: cpax.Solution, model: cpax.ShapeModel) -> str:
    try:
        from .pictures import draw_demo
    except ImportError:
        return "With Matplotlib, the demo also draws a picture: pip install matplotlib"
    if name is None and not os.access(".", os.W_OK):
        return "This folder is read-only. For a picture, name a place with --plot."
    numbered = (f"cpax-demo{f'-{n}' if n > 1 else ''}.png" for n in itertools.count(1))
    name = name or next(itertools.filterfalse(os.path.lexists, numbered))
    write_all({name: lambda path: draw_demo(path, exact.mean, model)})
    return f"Wrote {name}"
