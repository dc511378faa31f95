"""Recover an unknown range of views from the mean shape that it gives, by descent through `fit`.

The affine mean feels a domain only through E[v vᵀ], where v is the viewing direction. That matrix
has five free numbers, which is enough for the middles and widths of yaw and pitch, with limits:

- Roll does not move v, so the width of a roll range cannot be recovered.
- v and −v count the same, so start on the right side of the head.
- A width enters squared. A narrow range is found less precisely, and at zero it has no gradient.
- The mean's size carries part of the answer, so the target must keep the shapes' units.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import cpax


def ranges_of(params):
    """Rows of (low, high) in degrees, for yaw and pitch.

    Descent on the bounds themselves could reverse them, and a traced reversed range gives NaN.
    """
    middles, half_widths = 90 * params["middles"], 90 * jax.nn.sigmoid(params["widths"])
    return jnp.stack([middles - half_widths, middles + half_widths], axis=1)


def main(yaw=(-20, 65), pitch=(-30, 10), num_steps=1000):
    faces = cpax.synthetic_faces(20).points

    def mean_over(ranges):
        return cpax.fit(faces, cpax.Domain(*ranges, degrees=True)).mean

    target = mean_over(np.array([yaw, pitch]))
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, num_steps))

    def loss(params):
        return jnp.mean((mean_over(ranges_of(params)) - target) ** 2)

    @jax.jit
    def step(params, state):
        value, gradient = jax.value_and_grad(loss)(params)
        updates, state = optimizer.update(gradient, state)
        return optax.apply_updates(params, updates), state, value

    params = {"middles": jnp.zeros(2), "widths": jnp.zeros(2)}
    state = optimizer.init(params)
    for index in range(num_steps):
        params, state, value = step(params, state)
        if index % 200 == 0 or index == num_steps - 1:
            print(f"step {index:4}: loss {value:.1e}")

    found = np.asarray(ranges_of(params))
    for name, (low, high), truth in zip(("yaw", "pitch"), found, (yaw, pitch), strict=True):
        print(f"{name:5} {low:6.2f}° to {high:5.2f}°   (true: {truth[0]}° to {truth[1]}°)")
    return found


if __name__ == "__main__":
    main()
