# A sweep to start from: two settings of one variable, under your own training script.
#   rcclab submit sweep.yaml --dry-run            shows what would run, and what it would cost
#   rcclab submit sweep.yaml --local --only 1n    runs one cell on this machine, and prints its verdict
#   rcclab submit sweep.yaml --wait               runs every cell on Slurm
name: first

workload:
  # Your script. It starts once on each node, in this file's folder, with NNODES, NODE_RANK and MASTER_ADDR set.
  command: [python, train.py]
  # To give each run a folder of its own: [python, train.py, --out, {expand: $RCCLAB_SCRATCH/ckpt}]
  # For one PyTorch process on each GPU: `kind: torchrun` and `command: [train.py]`.
  steps: 50                         # how many steps your script makes; a run that ends with fewer has failed
  # The step lines of MaxText, Megatron and TorchTitan are known. Describe any other, and try the pattern on a log:
  # rcclab steps train.log --step-pattern PATTERN
  # step_pattern: 'step (?P<step>\d+) took (?P<seconds>[\d.]+) s'

arms:                               # only what differs; the first is the baseline
  QPS=1: {env: {NCCL_IB_QPS_PER_CONNECTION: 1}}
  QPS=8: {env: {NCCL_IB_QPS_PER_CONNECTION: 8}}
  # Or compare commands, or libraries:
  # fused: {workload: {command: [python, train.py, --fused]}}
  # stock: {library: stock}
  # mine: {library: build/librccl.so.1.0}
  # develop: {overlay: {commit: develop, gpu_targets: gfx950}}

cells:                              # the table's rows; a list multiplies out
  - {nodes: 1, note: control}
  - {nodes: [2, 4]}

env: {NCCL_DEBUG: INFO}             # RCCL then logs its version and its network, which rcclab checks
pairs: {min: 2, max: 6}             # a cell stops as soon as its verdict is clear
# length: auto                      # end each run once it has made enough steps
# explain: true                     # if a row is slower or faster, profile both arms and say why
# goal: best                        # with many arms, find the fastest

# slurm: {partition: gpu, account: ml, gpus_per_node: 8, setup: [source ~/venv/bin/activate]}
time: 1h                            # of one cell's job, which runs every arm several times
# cluster: thor2                    # thor2, cx7, ainic, nvidia, or the path of your site's profile

# In a container, mount your script too, and add `workdir: /code` to the workload:
# image: rocm/primus:v26.5
# container: {mounts: [".:/code:ro", "/data:/data:ro"]}
# secrets: [HF_TOKEN]               # passed on from your environment, and never written down
