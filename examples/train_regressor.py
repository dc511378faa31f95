"""Train a regressor from nine noisy keypoints to 68 landmarks, in the frame of the CPA mean.

Align predictions onto the mean, never the reverse. The alignment has a free scale, so the frame in
which the residual is measured decides what the loss rewards:

- In the mean's frame, the prediction's size cancels, and only a better shape lowers the loss.
- In the prediction's frame, halving the prediction quarters the loss, and one point scores zero.

The mean gives the frame and is not the label: a loss that only pulls predictions towards it is
solved by predicting the mean for every face. This script trains in both frames, to compare them.

It also trains with no labels at all. The predictions then only have to pass through the keypoints,
and be plausible by `log_prob` of a shape model, which gains nothing from a collapse either.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

import cpax

KEYPOINTS = np.array([0, 8, 16, 30, 36, 45, 48, 54, 57])
NOISE = 0.1  # Of a keypoint, in centimetres.


def onto(source, target):
    return cpax.align(source, target, transform="similarity").apply(source)


def loss_in_mean_frame(predictions, labels, mean):
    return jnp.mean((onto(predictions, mean) - onto(labels, mean)) ** 2)


def loss_in_prediction_frame(predictions, labels, mean):
    """The mistake."""
    return jnp.mean((predictions - onto(labels, predictions)) ** 2)


def loss_without_labels(model, predictions, keypoints, mean):
    gaps = predictions[:, KEYPOINTS] - onto(keypoints, mean[KEYPOINTS])
    return jnp.mean(jnp.sum(gaps**2, (1, 2)) / (2 * NOISE**2) - model.log_prob(predictions))


def predict(params, keypoints, mean):
    features = (onto(keypoints, mean[KEYPOINTS]) - mean[KEYPOINTS]).reshape(len(keypoints), -1)
    return params["bias"] + jnp.tensordot(features, params["weights"], 1)


def train(loss, keypoints, targets, mean, num_steps):
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, num_steps), b2=0.9)

    @jax.jit
    def step(params, state):
        gradient = jax.grad(lambda p: loss(predict(p, keypoints, mean), targets, mean))(params)
        updates, state = optimizer.update(gradient, state)
        return optax.apply_updates(params, updates), state

    params = {"bias": mean, "weights": jnp.zeros((2 * len(KEYPOINTS), *mean.shape))}
    state = optimizer.init(params)
    for _ in range(num_steps):
        params, state = step(params, state)
    return params


def main(num_steps=600):
    faces = cpax.synthetic_faces(80).points
    domain = cpax.Domain(yaw=(-45, 45), pitch=(-20, 20), roll=(-20, 20), degrees=True)
    mean = cpax.fit(faces[:40], domain, transform="similarity").mean
    model = cpax.fit_model(faces[:40], domain, num_modes=20)

    def photograph(people, seed):
        views = domain.monte_carlo(jax.random.key(seed), 16)
        labels = np.asarray(cpax.project(people, views)).reshape(-1, 68, 2)
        noise = np.random.default_rng(seed).normal(0, NOISE, (len(labels), len(KEYPOINTS), 2))
        return labels[:, KEYPOINTS] + noise, labels

    training, (keypoints, labels) = photograph(faces[:40], 0), photograph(faces[40:], 1)
    predictions = {"untrained": np.broadcast_to(mean, labels.shape)}
    for name, loss, targets in [
        ("mean's frame", loss_in_mean_frame, training[1]),
        ("prediction's frame", loss_in_prediction_frame, training[1]),
        ("log_prob, no labels", partial(loss_without_labels, model), training[0]),
    ]:
        params = train(loss, training[0], targets, mean, num_steps)
        predictions[name] = predict(params, keypoints, mean)

    print(f"{'On 40 new people':20}{'RMS error (cm)':>16}{'Size over the mean':>20}")
    results = {}
    for name, predicted in predictions.items():
        error = np.sqrt(loss_in_mean_frame(predicted, labels, mean))
        size = np.sqrt(np.var(np.asarray(predicted), axis=1).mean() / np.var(mean, axis=0).mean())
        results[name] = {"error": float(error), "size": float(size)}
        print(f"{name:20}{error:16.3f}{size:20.4f}")
    return results


if __name__ == "__main__":
    main()
