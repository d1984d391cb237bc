# Nodes with 8 NVIDIA GPUs on InfiniBand, where the library under test is NCCL. Add `gpu:` with the product's name.
gpus: 8
gpu_vendor: nvidia
rdma: true
runtime: docker
library_name: libnccl.so
slurm: {gpus_per_node: 8}
container:
  devices: [/dev/infiniband]
  capabilities: [IPC_LOCK, SYS_PTRACE]
  ulimits: {nofile: 1048576, memlock: unlimited, stack: 67108864}
env:
  NCCL_IB_DISABLE: 0
  NCCL_IB_HCA: mlx5           # Every card whose name starts so. List the compute rails if storage has cards too.
  NCCL_DEBUG: INFO            # Every rank then logs its version and transport, which rcclab checks.
  NCCL_DEBUG_SUBSYS: INIT,NET,ENV
