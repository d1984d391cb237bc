"""Every cause that a run can fail for, and what to do about it."""

ADVICE: dict[str, str] = {
    "clique-stall": (
        "XLA waited for a GPU clique that never formed. Raise the open-file limit (--ulimit nofile=1048576), check "
        "NCCL_SOCKET_IFNAME and NCCL_IB_HCA on every node, and clear or share a compile cache that only some nodes "
        "have."
    ),
    "compile-stall": (
        "The run was still compiling. From about 24 GPUs, XLA's autotuning can take hours: set "
        "XLA_GPU_AUTOTUNE_LEVEL=0 (but not for FP8 MoE models, which then overflow), or raise watchdog.startup."
    ),
    "startup-stall": (
        "No first step came in time. Check that every rank has its own NODE_RANK and a coordinator address that is "
        "not loopback, and set NCCL_NET_PLUGIN=none if the image names a plugin. For a slow start, raise "
        "watchdog.startup."
    ),
    "step-stall": (
        "Steps stopped coming. Busy GPUs at low power mean that the library is spinning: retry, and exclude the nodes "
        "if it recurs. If the run pauses on purpose, to save or evaluate, raise watchdog.step."
    ),
    "coordinator-timeout": (
        "Not every rank reached the coordinator. Read the log of the rank that did not join. Check that the address "
        "is not loopback, that the port is free and open, and that NNODES and NODE_RANK are right on each node."
    ),
    "collective-timeout": (
        "A collective did not finish, because some rank never entered it or the network dropped it. Look at the rank "
        "that reports nothing, and rerun with NCCL_DEBUG=INFO. If one rank is only slow, raise the timeout."
    ),
    "heartbeat-lost": (
        "A process stopped sending heartbeats: it died, froze or was starved. Read the end of its log, and its node's "
        "dmesg. If it was alive, raise heartbeat_timeout_seconds in jax.distributed.initialize."
    ),
    "peer-lost": (
        "Another rank went away, and these logs do not show why. Diagnose the logs of all ranks together, and check "
        "dmesg on the node whose log ends first."
    ),
    "too-many-open-files": (
        "The process ran out of file descriptors. Start the container with --ulimit nofile=1048576, or raise ulimit -n."
    ),
    "memlock": (
        "RDMA could not pin memory. Start the container with --ulimit memlock=-1 --cap-add IPC_LOCK, and check that "
        "ulimit -l is unlimited inside a Slurm job."
    ),
    "ib-error": (
        "The RDMA network failed. Check NCCL_IB_HCA and NCCL_IB_GID_INDEX against ibv_devices and show_gids on the "
        "node, the link state at both ends, and that the image's rdma-core supports the NIC (63.0 for Thor2)."
    ),
    "socket-fallback": (
        "Traffic between nodes went over TCP, so the times say nothing about RDMA. Set NCCL_IB_DISABLE=0, pass "
        "/dev/infiniband and the NIC's verbs provider into the container, and check NCCL_IB_HCA. NCCL_NET=IB turns "
        "the fallback into an error."
    ),
    "device-oom": (
        "The GPU ran out of memory. Lower the batch size for each device (per_device_batch_size, micro_batch_size) or "
        "recompute more activations, and check that no other process holds the GPU."
    ),
    "host-oom": (
        "The node ran out of memory. Ask Slurm for more (--mem=0 takes all), or use fewer data loader workers. If "
        "/dev/shm is what filled, start the container with --ipc=host or a larger --shm-size."
    ),
    "hsa-out-of-resources": (
        "The ROCm runtime found no room for its own buffers or queues. Leave it more GPU memory: with JAX, set "
        "XLA_PYTHON_CLIENT_MEM_FRACTION=.93."
    ),
    "gpu-fault": (
        "A GPU faulted. If the fault follows the node, check its dmesg and exclude it. If it follows the build, check "
        "that the library was built for this GPU and this ROCm."
    ),
    "no-gpu": (
        "The program found no usable GPU. Pass /dev/kfd and /dev/dri into the container with the video and render "
        "groups, and check the job's GPU request and HIP_VISIBLE_DEVICES."
    ),
    "missing-library": (
        "A shared library or one of its symbols could not be loaded. Run ldd on the file that needs it, inside the "
        "image. After a swap, check that each copy kept its RUNPATH, and that the build matches the image's ROCm."
    ),
    "wrong-library": (
        "The run did not load its arm's library. Check with rcclab overlay inspect that every copy in the image was "
        "swapped, and that no mount, LD_PRELOAD or LD_LIBRARY_PATH brings in another."
    ),
    "container-error": (
        "The container did not start. Check on that node that the image is there, that each device and mount exists "
        "and can be read (NFS root_squash needs o+x along the path), and that you may use the runtime."
    ),
    "python-exception": ("The program raised an exception. Its whole traceback is in that rank's log."),
    "nan-loss": (
        "The loss became NaN. On gfx950, set RCCL_WARP_SPEED_AUTO=0. For FP8 MoE models, keep "
        "XLA_GPU_AUTOTUNE_LEVEL=4. If only one arm does it, suspect that build."
    ),
    "too-few-steps": (
        "The run ended before its last step. Check that the program runs as many steps as workload.steps says and "
        "prints each one, in a known format or one that the step pattern matches."
    ),
    "time-limit": ("Slurm ended the job at its time limit. Raise the limit, or run fewer steps or pairs."),
    "preempted": (
        "Slurm gave the nodes to another job. Run it again, if possible in a partition or QOS that is not preempted."
    ),
    "node-failure": (
        "A node failed under the job. Run it again, and exclude that node if it recurs (sinfo -R says why)."
    ),
    "cancelled": ("Someone cancelled the job or interrupted the run. sacct shows who cancelled it."),
    "unknown": (
        "The run failed in a way that rcclab does not know. Read the end of each rank's log, and dmesg on the nodes. "
        "A process that was killed (signal 9) often ran out of host memory. Rerun with NCCL_DEBUG=INFO and "
        "PYTHONFAULTHANDLER=1 to get more."
    ),
}
