"""Fit one packed stack on several machines, each of which reads only its share.

Under Slurm, JAX finds the other processes by itself:

    srun --nodes 4 --ntasks-per-node 8 --gpus-per-node 8 \
        python examples/several_machines.py stack.npy mean.npy

Elsewhere, start it once for each process, with --coordinator, --num-processes and --process-id.
"""

import argparse

import jax

import cpax


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stack", help="an .npy file from `cpax pack` that every process can read")
    parser.add_argument("output", help="where the first process writes the mean")
    parser.add_argument("--coordinator", help="HOST:PORT, at which the first process listens")
    parser.add_argument("--num-processes", type=int)
    parser.add_argument("--process-id", type=int)
    args = parser.parse_args()

    jax.distributed.initialize(
        args.coordinator,
        args.num_processes,
        args.process_id,
        # Given an address, listen on that alone, and do not look for a cluster.
        coordinator_bind_address=args.coordinator,
        cluster_detection_method="deactivate" if args.coordinator else "slurm",
    )
    stack = cpax.load_shapes(args.stack).points  # Mapped from disk, and not yet read.
    rank, count = jax.process_index(), jax.process_count()
    share = stack[len(stack) * rank // count : len(stack) * (rank + 1) // count]

    shapes, weights = cpax.shard_shapes(share)
    domain = cpax.Domain(yaw=(-60, 60), pitch=(-20, 20), degrees=True)
    solution = cpax.fit(shapes, domain, shape_weights=weights)
    if rank == 0:
        cpax.save_shapes(args.output, solution.mean)
        print(f"{len(stack)} shapes on {jax.device_count()} devices: energy {solution.energy:.6g}")
    jax.distributed.shutdown()


if __name__ == "__main__":
    main()
