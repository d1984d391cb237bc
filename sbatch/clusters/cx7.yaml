# MI300X nodes with ConnectX-7 cards.
# The names and the GID index are typical ones. Check yours on a compute node: ibv_devices, show_gids, ip -br addr.
base: bases/amd-rdma.yaml
gpu: MI300X
interface: eth0
slurm: {gpus_per_node: 8}
container:
  mounts: [/dev/infiniband, "/sys:/sys:ro", "/run/udev:/run/udev:ro"]
env:
  NCCL_IB_HCA: mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1,mlx5_4:1,mlx5_5:1,mlx5_6:1,mlx5_7:1
  NCCL_IB_GID_INDEX: 3
  RDMAV_DRIVERS: mlx5
  IBV_DRIVERS: mlx5
