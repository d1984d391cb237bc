# The same question without a model: the time of one collective, from rccl-tests.
# Across nodes it needs MPI through srun, so it runs on the nodes themselves. They need ROCm, and rccl-tests built
# with MPI=1. Fill in the three placeholders, then: rcclab submit sweep.yaml --out results/rccl-tests
name: rccl-tests
cluster: {base: thor2, mpi: pmix}   # one of the types that `srun --mpi=list` shows
slurm:
  partition: <FILL_PARTITION>
  # setup: [module load rocm openmpi]
time: 30m

overlay:                            # with no image, each library is built on a node and preloaded
  commit: <FILL_COMMIT>
  gpu_targets: gfx950

arms:
  FI=OFF: {overlay: {cmake: -DFAULT_INJECTION=OFF}}
  FI=ON: {overlay: {cmake: -DFAULT_INJECTION=ON}}

workload:
  kind: rccl-tests
  workdir: <FILL_RCCL_TESTS_BUILD_FOLDER>
  command: [./all_reduce_perf]
  sizes: [64M, 1G]                  # the verdict rests on these
  args: [-n, 100]

env: {NCCL_IB_QPS_PER_CONNECTION: 8, NCCL_IB_SPLIT_DATA_ON_QPS: 1}

cells:
  - {name: all-reduce, nodes: [1, 2, 4]}
  - {name: all-gather, nodes: 4, workload: {command: [./all_gather_perf]}}
