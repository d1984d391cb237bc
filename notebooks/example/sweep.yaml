name: demo
label: CPU run with a stand-in for RCCL
arms:
  FI=OFF: {library: off/librccl.so.1}
  FI=ON: {library: on/librccl.so.1}
workload:
  kind: command
  command: ["python3", "rcclab/demo/train.py", "--steps", "10"]
  steps: 10
  warmup: 2
env: {NCCL_DEBUG: INFO}
cells:
  - {nodes: 1, note: control, pairs: 2}
  - {nodes: 2, note: gradient all-reduce, pairs: {min: 3, max: 8}}
explain: true
watchdog: {startup: 2m}
