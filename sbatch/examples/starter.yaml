# A sweep to start from: two settings of one variable, under your own training script.
#   rcclab submit sweep.yaml --dry-run    shows all that would run, and needs no Slurm
#   rcclab submit sweep.yaml --out results/first
#   rcclab report results/first
name: first

# cluster: thor2                    # thor2, cx7, ainic, nvidia, or the path of your site's profile
# slurm: {partition: gpu, account: ml}
time: 1h                            # of one cell's job, which runs every arm several times

# image: rocm/primus:v26.5          # without one, the command runs on the node itself, from this file's folder
# container: {mounts: ["/data:/data:ro"]}
# secrets: [HF_TOKEN]               # passed on from your environment, and never written down

arms:                               # only what differs; the first is the baseline
  QPS=1: {env: {NCCL_IB_QPS_PER_CONNECTION: 1}}
  QPS=8: {env: {NCCL_IB_QPS_PER_CONNECTION: 8}}
  # Or compare libraries:
  # stock: {library: stock}
  # mine: {library: build/librccl.so.1.0}
  # develop: {overlay: {commit: develop, gpu_targets: gfx950}}

workload:
  kind: command                     # or maxtext, primus, torchrun, rccl-tests
  command: [python, train.py]       # runs once on each node, with NNODES, NODE_RANK and MASTER_ADDR set
  steps: 50                         # a run that ends with fewer has failed
  # If it prints neither MaxText's nor Megatron's step lines, say how to read yours:
  # step_pattern: 'step (?P<step>\d+) took (?P<seconds>[\d.]+) s'

env: {NCCL_DEBUG: INFO}

cells:                              # the table's rows; a list multiplies out
  - {nodes: 1, note: control}
  - {nodes: [2, 4]}

pairs: {min: 2, max: 6}             # a cell stops as soon as its verdict is clear
