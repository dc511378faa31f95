"""Train a PyTorch landmark regressor on few labels, with a shape model as its prior.

A small network predicts 68 landmarks from nine noisy keypoints. Only eight pictures have labels.
On the rest, the prediction has to pass through the keypoints and be plausible to the model.
"""

import jax
import numpy as np
import torch

import cpax
import cpax.torch

KEYPOINTS = [0, 8, 16, 30, 36, 45, 48, 54, 57]
NOISE = 0.1  # Of a keypoint, in centimetres.
BATCH, LABELLED = 64, 8


class Regressor(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.prior = cpax.torch.ShapeModel(model)  # Frozen, and saved with the network.
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(2 * len(KEYPOINTS), 64),
            torch.nn.GELU(),
            torch.nn.Linear(64, self.prior.mean.numel()),
        )

    def forward(self, keypoints):
        """The network works in the mean's frame, so it need not learn place, turn and size."""
        anchors = self.prior.mean[KEYPOINTS]
        pose = cpax.torch.align(keypoints, anchors, transform="similarity")
        offsets = self.layers((pose.apply(keypoints) - anchors).flatten(1))
        return pose.inverse().apply(self.prior.mean + offsets.unflatten(1, (-1, 2)))


def train(model, keypoints, labels, prior_weight, num_steps):
    torch.manual_seed(0)
    network = Regressor(model)
    optimizer = torch.optim.Adam(network.parameters(), 0.01, betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, num_steps)
    for _ in range(num_steps):
        others = torch.randint(len(keypoints), (BATCH - LABELLED,))
        batch = torch.cat([keypoints[:LABELLED], keypoints[others]])
        predictions = network(batch)
        gaps = predictions[:LABELLED] - labels[:LABELLED], predictions[:, KEYPOINTS] - batch
        loss = sum(gap.square().sum() for gap in gaps) / (2 * NOISE**2)
        loss = loss - prior_weight * network.prior.log_prob(predictions).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return network


def main(num_steps=500):
    faces = cpax.synthetic_faces(80).points
    domain = cpax.Domain(yaw=(-45, 45), pitch=(-20, 20), roll=(-20, 20), degrees=True)
    model = cpax.fit_model(faces[:40], domain, num_modes=20)

    def photograph(people, seed):
        views = domain.monte_carlo(jax.random.key(seed), 16)
        rng = np.random.default_rng(seed)
        labels = rng.permutation(np.reshape(cpax.project(people, views), (-1, 68, 2)))
        noise = rng.normal(0, NOISE, (len(labels), len(KEYPOINTS), 2))
        return torch.tensor(labels[:, KEYPOINTS] + noise).float(), torch.tensor(labels)

    training, (keypoints, labels) = photograph(faces[:40], 0), photograph(faces[40:], 1)
    errors = {}
    print(f"{'On 40 new people':20}{'RMS error (cm)':>16}")
    for name, prior_weight in ("without the prior", 0), ("with the prior", 1):
        network = train(model, *training, prior_weight, num_steps)
        with torch.no_grad():
            errors[name] = (network(keypoints) - labels).square().mean().sqrt().item()
        print(f"{name:20}{errors[name]:16.3f}")
    return errors


if __name__ == "__main__":
    main()
