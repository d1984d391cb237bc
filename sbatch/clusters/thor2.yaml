# MI355X nodes with Broadcom Thor2 cards. Give the sweep's overlay `rdma_core: 63.0`: older ones fail in bnxt_re.
# The names and the GID index are typical ones. Check yours on a compute node: ibv_devices, show_gids, ip -br addr.
base: bases/amd-rdma.yaml
gpu: MI355X
interface: fenic0
# There is no slurm.gpus_per_node: these partitions have no GPU GRES, and reject it.
container:
  mounts: [/dev/infiniband, "/sys:/sys:ro", "/run/udev:/run/udev:ro", "/etc/libibverbs.d:/etc/libibverbs.d:ro"]
env:
  NCCL_IB_HCA: bnxt_re0:1,bnxt_re1:1,bnxt_re2:1,bnxt_re3:1,bnxt_re4:1,bnxt_re5:1,bnxt_re6:1,bnxt_re7:1
  NCCL_IB_GID_INDEX: 3
  RDMAV_DRIVERS: bnxt_re
  IBV_DRIVERS: bnxt_re
  LIBIBVERBS_DRIVER_PATH: /usr/lib/x86_64-linux-gnu/libibverbs
  # With RCCL's own tuning these cards hang, or cannot create queue pairs.
  NCCL_IB_QPS_PER_CONNECTION: 1
  NCCL_IB_SPLIT_DATA_ON_QPS: 0
  NCCL_IB_USE_INLINE: 0
  NCCL_IB_MERGE_NICS: 0
  NCCL_IB_ADAPTIVE_ROUTING: 0
  NCCL_IB_ROCE_VERSION_NUM: 2
  NCCL_GDR_FLUSH_DISABLE: 1
  NCCL_DMABUF_ENABLE: 0
