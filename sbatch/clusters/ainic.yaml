# MI355X nodes with AMD Pollara (AINIC) cards.
# The names, the GID index and the traffic classes are typical ones. Check yours with the site, and on a compute node:
# ibv_devices, show_gids, ip -br addr.
base: bases/amd-rdma.yaml
gpu: MI355X
interface: eno0
slurm: {gpus_per_node: 8}
container:
  mounts:
    - /dev/infiniband
    - /sys:/sys:ro
    - /run/udev:/run/udev:ro
    # The provider must be the host's, to match its kernel driver. Without it RCCL sees no device.
    - /usr/lib/x86_64-linux-gnu/libionic.so:ro
    - /usr/lib/x86_64-linux-gnu/libionic.so.1:ro
    - /usr/lib/x86_64-linux-gnu/libibverbs:ro
    - /etc/libibverbs.d:ro
multi_node_env:
  NCCL_NET: null              # RCCL picks IB-CAST, its transport for these cards, only when this is unset.
env:
  NCCL_IB_HCA: rdma0:1,rdma1:1,rdma2:1,rdma3:1,rdma4:1,rdma5:1,rdma6:1,rdma7:1
  NCCL_IB_GID_INDEX: 1
  RDMAV_DRIVERS: ionic
  IBV_DRIVERS: ionic
  RCCL_AINIC_ROCE: 1
  # After the image's own folders, so that its ROCm and RCCL still come first.
  LD_LIBRARY_PATH: {append: [/usr/lib/x86_64-linux-gnu, /usr/lib/x86_64-linux-gnu/libibverbs]}
  NCCL_IB_TC: 104
  NCCL_IB_FIFO_TC: 192
  NCCL_IB_SL: 0
  NCCL_IB_ROCE_VERSION_NUM: 2
  NCCL_IB_QPS_PER_CONNECTION: 1
  NCCL_IB_USE_INLINE: 1
  NCCL_MAX_P2P_CHANNELS: 56
  NET_OPTIONAL_RECV_COMPLETION: 1
  RCCL_GDR_FLUSH_GPU_MEM_NO_RELAXED_ORDERING: 0
  NCCL_GDR_FLUSH_DISABLE: 1
  NCCL_DMABUF_ENABLE: 0
  NCCL_IGNORE_CPU_AFFINITY: 1
