"""The lines that show a cause. A new signature is one row."""

import re
from enum import IntEnum
from typing import NamedTuple


class Depth(IntEnum):
    """How near to the root of a failure a line is. One rank's death makes the others print lines from further down."""

    ROOT = 0
    NODE = 1
    CRASH = 2
    NETWORK = 3
    WAIT = 4
    SCHEDULER = 5
    LOSS = 6
    STOP = 7
    EXIT = 8


class Signature(NamedTuple):
    cause: str
    depth: Depth
    literals: tuple[str, ...]
    """A line must hold one of these. Start each with letters that are rare in NCCL INFO lines, which keeps it fast."""
    pattern: str = ""
    """If given, the line must match this too. A group named `accused` holds the rank that the line blames."""
    lasting: bool = False
    """The run goes on after it, and is still no good."""


ROOT, NODE, CRASH, NETWORK, WAIT, SCHEDULER, LOSS, STOP, EXIT = Depth

# fmt: off
SIGNATURES = (
    Signature("too-many-open-files", ROOT, ("Too many open files", "too many open files", "descriptor limit reached")),
    Signature("memlock", ROOT, ("ibv_reg_", "ibv_create_"),
              r"ibv_reg_\w+(\(.{0,200}\))? failed(?!.{0,40}(Bad address|Invalid argument|not supported))"
              r"|ibv_create_\w+(\(.{0,200}\))? failed(\s*$|.{0,40}Cannot allocate memory)"),
    Signature("memlock", ROOT, ("RLIMIT_MEMLOCK",), r"RLIMIT_MEMLOCK is \d+ bytes"),
    Signature("hsa-out-of-resources", ROOT, ("HSA_STATUS_ERROR_OUT_OF_RESOURCES",)),
    Signature("host-oom", ROOT, ("oom-kill", "oom_kill", "OOMKilled", "Out Of Memory", "OUT_OF_MEMORY"),
              r"Detected \d+ oom.kill|invoked oom-kill|oom-kill:|OOMKilled(?!\W+false)|task.{0,40}: Out Of Memory"
              r"|(?<!_)OUT_OF_MEMORY"),
    Signature("host-oom", ROOT, ("Killed process", "Exceeded job memory", "std::bad_alloc", "DefaultCPUAllocator",
                                 "running low on memory", "insufficient shared memory"),
              r"memory|bad_alloc"),
    Signature("host-oom", ROOT, ("Error",), r"(?<!Of)MemoryError(:|$)|OSError: \[Errno 12\]"),
    Signature("host-oom", ROOT, ("shared memory segment", "failed to extend /dev/shm"),
              r"WARN.{0,20}Error|Error while"),
    Signature("device-oom", ROOT, ("RESOURCE_EXHAUSTED", "Resource exhausted"),
              r"(?i)exhausted: .{0,300}(out of memory|allocat|hbm)"),
    Signature("device-oom", ROOT, ("out of memory", "OutOfMemory", "OUT_OF_MEMORY"),
              r"(?i)(cuda|hip|rocm)( error:| failure:?( \d+)?)? '?out of memory|OutOfMemoryError|ErrorOutOfMemory"
              r"|ERROR_OUT_OF_MEMORY|Allocator \(GPU\w+\) ran out of memory(?!.{0,300}not a failure)"),
    Signature("gpu-fault", ROOT, ("Memory access fault", "HW Exception", "GPU Hang", "illegal memory access",
                                  "illegal instruction was", "unspecified launch failure", "uncorrectable",
                                  "fallen off the bus", "GPU is lost"),
              r"by GPU|GPU Hang|was encountered|launch failure|uncorrectable (ECC|NVLink) error|off the bus|is lost"),
    Signature("gpu-fault", ROOT, ("HSA_STATUS_ERROR", "CUDA_ERROR_", "hipError", "Xid "),
              r"HSA_STATUS_ERROR_(MEMORY_|EXCEPTION|ILLEGAL_)|CUDA_ERROR_(ILLEGAL_|LAUNCH_FAILED|ECC_UNC)"
              r"|hipError(IllegalAddress|LaunchFailure|ECCNot)|NVRM: Xid "),
    Signature("no-gpu", ROOT, ("GPUs are available", "capable device is", "Found no NVIDIA", "hipError", "HIP_ERROR_",
                               "no GPUs found", "driver version is insufficient", "ROCk module is NOT"),
              r"No \w+ GPUs are|no \w+-capable device|no NVIDIA driver|(hipError|HIP_ERROR_)NoDevice|no GPUs found"
              r"|is insufficient|is NOT"),
    Signature("no-gpu", ROOT, ("Unable to initialize backend", "Unknown backend"),
              r"Error: (Unable to initialize backend|Unknown backend:?) '?(rocm|cuda|gpu)"),
    Signature("no-gpu", ROOT, ("backend failed to initialize", "alling back to cpu", "alling back to CPU"),
              r"(?i)(cuda|rocm) backend failed|(No GPU/TPU found|jaxlib is not installed).{0,3}falling back",
              lasting=True),
    Signature("missing-library", ROOT, ("shared object file", "undefined symbol", "' not found (required by"),
              r"error while loading shared|symbol lookup error|(Import|OS|Runtime)Error: |' not found \(required by"),
    Signature("gpu-fault", ROOT, ("NoBinaryForGpu", "invalid device function", "no kernel image is")),
    Signature("container-error", ROOT, ("Error response from daemon", "Docker daemon", "OCI runtime", "pyxis: ",
                                        "FATAL:  ", "docker: ", "image not known", "exec format error"),
              r"from daemon(?!: (No such container|[Cc]annot kill|removal of))|connect to the Docker daemon"
              r"|OCI runtime.{0,40}(failed|error|not found)|error: pyxis: |FATAL:   "
              r"|docker: (invalid|command not found|not found)|image not known|exec format error"),
    Signature("nan-loss", ROOT, ("NaN",),
              r"due to NaN loss|found NaN in local|Unexpected result nan|[Ll]oss is NaN"),
    Signature("node-failure", NODE, ("DUE TO NODE FAIL", "Node failure on", "NODE_FAIL"),
              r"DUE TO NODE FAIL|Node failure on|(State|state)\W{1,2}NODE_FAIL"),
    Signature("unknown", CRASH, ("Segmentation fault", "SIGSEGV", "Bus error", "Illegal instruction"),
              r"Segmentation fault|Signal 11|SIGSEGV received|\(SIGSEGV\)|Bus error|Illegal instruction"),
    Signature("ib-error", NETWORK, ("Got completion", "Got async", "Got CQE", "ibv_modify_qp", "ibv_create_",
                                    "ibv_reg_", "any NET plugin", "network IB not found", "IBV_WC_"),
              r"Got (completion|CQE).{0,120}(error|status)|async.{0,20}event.{0,40}(fatal|catastrophic|port error)"
              r"|ibv_\w+(\(.{0,200}\))? failed|Failed to initialize any|IB not found|IBV_WC_\w+_ERR"),
    Signature("coordinator-timeout", WAIT, ("Barrier timed out", "DEADLINE_EXCEEDED", "/RegisterTask",
                                            "registration failed"),
              r"PjRT_Client_Connect|cluster_register|/RegisterTask|GetKeyValue\(\) timed out|[Cc]onnect\(\) timed out"
              r"|tasks_to_register|cluster registration failed"
              r"|(distributed service|agent in error).{0,400}DEADLINE_EXCEEDED: Deadline Exceeded"),
    Signature("coordinator-timeout", WAIT, ("DistStoreError", "RendezvousTimeoutError", "client socket has",
                                            "waiting for clients", "store based barrier", "Socket Timeout"),
              r"(DistStore|RendezvousTimeout)Error(:|$)|socket has (timed out|failed to connect to any)"
              r"|Timed out (after|initializing)|Error: Socket Timeout"),
    Signature("clique-stall", WAIT, ("Termination timeout", "GPU clique"),
              r"Termination timeout for `[^`]{0,200}clique|Failed to initialize GPU clique"),
    Signature("collective-timeout", WAIT, ("Termination timeout", "operation timeout", "Timed out waiting",
                                           "Test timeout", "watchdog got stuck", "Barrier timed out"),
              r"Termination timeout|collective operation timeout|waiting \d+ms for (send|recv)|Test timeout \("
              r"|watchdog got stuck|Barrier timed out(?!.{0,80}Shutdown)"),
    Signature("time-limit", SCHEDULER, ("DUE TO TIME LIMIT",)),
    Signature("preempted", SCHEDULER, ("DUE TO PREEMPTION", "DUE TO JOB REQUEUE")),
    Signature("heartbeat-lost", LOSS, ("heartbeat timeout", "heartbeats)"),
              r"Task \S*?(?P<accused>\d{1,6}) heartbeat timeout|stopped sending heartbeats"),
    Signature("peer-lost", LOSS, ("reset by peer", "closed by peer", "closed by remote", "remote process exited",
                                  "RemoteError", "another task died", "Connection refused", "Failed to recv, got 0"),
              r"(?i)^(?!.{0,400}(slurmstepd|retry|urllib|wandb)).{0,600}?"
              r"(gloo|nccl|rccl|c10d|socket|TCPStore|Dist\w+Error|another task died)"),
    Signature("cancelled", STOP, ("CANCELLED AT", "KeyboardInterrupt", "SignalException"),
              r"CANCELLED AT \S+ (\*\*\*|DUE to SIGNAL)|KeyboardInterrupt\s*$|SignalException: Process"),
    Signature("unknown", EXIT, ("srun: error", "ChildFailedError", "Test NCCL failure", "Test failure",
                                "non-zero exit code", "Check failed", "Fatal Python error", "terminate called",
                                "(core dumped)"),
              r"srun: error: \S+ tasks? |ChildFailedError:|Test (NCCL )?failure|exit code\. Per|Check failed: "
              r"|Fatal Python error|terminate called|core dumped"),
)
# fmt: on

RELAYED = re.compile(
    r"(ChildFailed|CalledProcess|Dist\w+|Rendezvous\w+|BrokenPipe)Error|NCCL (error|operation|communicator)"
)
"""Exceptions that report a failure elsewhere, which other lines may name."""

HARMLESS = re.compile(r"CCL INFO |\b\w+Warning: |^\++ |^(?:\S+:)?\s+(?:raise|except|if|#) ")
"""Lines that only look bad: the library's notes on optional plugins, Python's warnings, and echoed source."""
