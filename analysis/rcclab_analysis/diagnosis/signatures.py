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
    """The run continues after it, but its times are worthless."""


ROOT, NODE, CRASH, NETWORK, WAIT, SCHEDULER, LOSS, STOP, EXIT = Depth

# fmt: off
SIGNATURES = (
    Signature("container-error", ROOT, ("pyxis", "option '--container-"),
              r"error: pyxis: |spank_pyxis\.so: .{0,40}failed|pyxis. option .{0,60}not found|unrecognized option"),
    Signature("too-many-open-files", ROOT, ("oo many open files", "descriptor limit reached")),
    Signature("memlock", ROOT, ("ibv_",),
              r"ibv_reg_\w+(\(.{0,200}\))? failed(?!.{0,40}(Bad address|Invalid argument|not supported))"
              r"|ibv_create_\w+(\(.{0,200}\))? failed(\s*$|.{0,40}Cannot allocate memory)"),
    Signature("memlock", ROOT, ("RLIMIT_MEMLOCK",), r"RLIMIT_MEMLOCK is \d+ bytes"),
    Signature("hsa-out-of-resources", ROOT, ("HSA_STATUS_ERROR_OUT_OF_RESOURCES",)),
    Signature("host-oom", ROOT, ("oom-kill", "oom_kill", "OOMKilled", "Out Of Memory", "OUT_OF_MEMORY"),
              r"Detected \d+ oom.kill|invoked oom-kill|oom-kill:|OOMKilled(?!\W+false)|task.{0,40}: Out Of Memory"
              r"|(?<!_)OUT_OF_MEMORY"),
    Signature("host-oom", ROOT, ("Killed process", "Exceeded ", "std::bad_alloc", "DefaultCPUAllocator",
                                 "running low on memory", "insufficient shared memory", "exceeded mem", "LLVM ERROR"),
              r"Exceeded (job|step) memory|(Killed process|CPUAllocator|LLVM ERROR).*memory|memory.*Killed process"
              r"|bad_alloc|low on memory|insufficient shared|exceeded memory limit"),
    Signature("host-oom", ROOT, ("MemoryError", "OSError: [Errno 12]", "Error: unable to mmap", "Error: DataLoader"),
              r"(?<!Of)MemoryError(:|$)|OSError: \[Errno 12\]|Error: unable to mmap .{0,300}Cannot allocate memory"
              r"|Error: DataLoader worker .{0,40}killed by signal: (Killed|Bus error)"),
    Signature("host-oom", ROOT, ("shared memory segment", "failed to extend /dev/shm"),
              r"WARN.{0,20}Error|Error while"),
    Signature("device-oom", ROOT, ("RESOURCE_EXHAUSTED", "Resource exhausted"),
              r"(?i)exhausted: .{0,300}(out of memory|allocat|hbm)"),
    Signature("device-oom", ROOT, ("out of memory", "OutOfMemory", "OUT_OF_MEMORY", "Failed to CUDA", "ALLOC_FAILED"),
              r"(?i)(cuda|hip|rocm)( error:| failure:?( \S+)?)? '?out of memory|OutOfMemoryError|ErrorOutOfMemory"
              r"|Failed to CUDA [cm]alloc|BLAS_STATUS_ALLOC_FAILED"
              r"|ERROR_OUT_OF_MEMORY|Allocator \(GPU\w+\) ran out of memory(?!.{0,300}not a failure)"),
    Signature("gpu-fault", ROOT, ("Memory access fault", "HW Exception", "GPU Hang", "an illegal ",
                                  "unspecified launch failure", "uncorrectable",
                                  "fallen off the bus", "GPU is lost"),
              r"by GPU|GPU Hang|was encountered|launch failure|uncorrectable (ECC|NVLink) error|off the bus|is lost"),
    Signature("gpu-fault", ROOT, ("_ERROR", "hipError", "Xid "),
              r"HSA_STATUS_ERROR_(MEMORY_|EXCEPTION|ILLEGAL_)|(CUDA|ROCM)_ERROR_(ILLEGAL_|LAUNCH_FAILED|ECC_UNC|MISAL)"
              r"|(hipError|HIP_ERROR_)(IllegalAddress|LaunchFailure|ECCNot)|NVRM: Xid "),
    Signature("gpu-fault", ROOT, ("Memory Fault Error", "Error: CUDA error: ", "Error: HIP error: "),
              r"Memory Fault Error|error: (misaligned address|Invalid access of peer GPU memory)"),
    Signature("no-gpu", ROOT, ("GPUs are available", "capable device is", "Found no NVIDIA", "hipError", "HIP_ERROR_",
                               "no GPUs found", "driver version is insufficient", "ROCk module is NOT"),
              r"No \w+ GPUs are|no \w+-capable device|no NVIDIA driver|(hipError|HIP_ERROR_)NoDevice|no GPUs found"
              r"|is insufficient|is NOT"),
    Signature("no-gpu", ROOT, ("Error: Unable to init", "Error: Unknown backend", "No visible GPU", "Error: Megatron",
                               "Error: CUDA error: invalid", "Error: HIP error: invalid"),
              r"Error: (Unable to initialize backend|Unknown backend:?) '?(rocm|cuda|gpu)"
              r"|Error: .{0,200}(No visible GPU devices|invalid device ordinal|Megatron requires CUDA)"),
    Signature("no-gpu", ROOT, ("Unable to open ", "call to hipInit"), r"open /dev/kfd|ailed call to hipInit"),
    Signature("no-gpu", ROOT, ("backend failed to initialize", "alling back to "),
              r"(?i)(cuda|rocm) backend failed|(No GPU/TPU found|jaxlib is not installed).{0,3}falling back",
              lasting=True),
    Signature("missing-library", ROOT, ("shared object file", "undefined symbol", "' not found (required by"),
              r"error while loading shared|symbol lookup error|(Import|OS|Runtime)Error: |' not found \(required by"),
    Signature("gpu-fault", ROOT, ("NoBinaryForGpu", "invalid device function", "no kernel image is")),
    Signature("container-error", ROOT, ("Error response from daemon", "Docker daemon", "OCI runtime", "docker: ",
                                        "image not known", "exec ", "run --help", "nvidia-container-cli"),
              r"from daemon(?!: (No such container|[Cc]annot kill|removal of))|connect to the Docker daemon"
              r"|OCI runtime.{0,40}(failed|error|not found)|docker: (invalid|command not found|not found|permission)"
              r"|image not known|exec format error|exec user process caused|(docker|podman) run --help'"
              r"|nvidia-container-cli: [\w ]{1,30} error"),
    # Podman, which names itself in none of its errors.
    Signature("container-error", ROOT, ("Error: crun:", "Error: runc:", "Error: statfs /", "Error: stat /dev/",
                                        "Error: container-init ", "Error: short-name ", "Error: creating container ",
                                        "Error: looking up supplemental groups"),
              r"(?<!\w)Error: "),
    # Apptainer, and a container's init that cannot start the command.
    Signature("container-error", ROOT, ("FATAL", "ERROR  : ", "(catatonit:"),
              r"FATAL:   |ERROR  : Failed to create|FATAL tini \(\d+\)\] exec|\(catatonit:\d+\): failed to exec"),
    Signature("nan-loss", ROOT, ("NaN", "Inf "),
              r"due to (NaN|Inf) loss|found (NaN|Inf) in local|Unexpected result nan|[Ll]oss is NaN"),
    Signature("node-failure", NODE, ("DUE TO NODE FAIL", "Node failure on", "NODE_FAIL"),
              r"DUE TO NODE FAIL|Node failure on|(State|state)\W{1,2}NODE_FAIL"),
    Signature("unknown", CRASH, ("Segmentation fault", "SIGSEGV", "Bus error", "Illegal instruction"),
              r"Segmentation fault|Signal 11|SIGSEGV received|\(SIGSEGV\)|Bus error|Illegal instruction"),
    Signature("ib-error", NETWORK, ("Got completion", "Got async", "Got CQE", "ibv_", "any NET plugin",
                                    "network IB not found", "IBV_WC_", "fatal event", "OFI Request"),
              r"Got (completion|CQE).{0,120}(error|status)|async fatal event|OFI Request .{0,40}completed with error"
              r"|async.{0,20}event.{0,60}(fatal|catastrophic|port error|work queue error)"
              r"|ibv_(modify_qp|alloc_pd|(create|reg|post)_\w+)(\(.{0,200}\))? failed|Failed to initialize any"
              r"|IB not found|IBV_WC_\w+_ERR"),
    Signature("coordinator-timeout", WAIT, ("Barrier timed out", "DEADLINE_EXCEEDED", "/RegisterTask",
                                            "registration failed"),
              r"PjRT_Client_Connect|cluster_register|/RegisterTask|GetKeyValue\(\) timed out|[Cc]onnect\(\) timed out"
              r"|tasks_to_register|cluster registration failed"
              r"|(distributed service|agent in error).{0,400}DEADLINE_EXCEEDED: Deadline Exceeded"),
    Signature("coordinator-timeout", WAIT, ("DistStoreError", "RendezvousTimeoutError", "client socket has",
                                            "waiting for clients", "store based barrier", "Socket Timeout",
                                            "wait timeout after"),
              r"(DistStore|RendezvousTimeout)Error(:|$)|socket has (timed out|failed to connect to any)"
              r"|Timed out (after|initializing)|[Ee]rror: (Socket Timeout|wait timeout after)"),
    Signature("clique-stall", WAIT, ("Termination timeout", "GPU clique"),
              r"Termination timeout for `[^`]{0,200}clique|Failed to initialize GPU clique"),
    Signature("collective-timeout", WAIT, ("Termination timeout", "operation timeout", "Timed out waiting",
                                           "Test timeout", "watchdog got stuck", "Barrier timed out", "dump signal"),
              r"Termination timeout|collective (operation )?timeout|waiting \d+ms for (send|recv)|Test timeout \("
              r"|watchdog got stuck|Barrier timed out(?!.{0,80}Shutdown)"),
    Signature("time-limit", SCHEDULER, ("DUE TO TIME LIMIT", "exceeded its time limit")),
    Signature("preempted", SCHEDULER, ("DUE TO PREEMPTION", "DUE TO JOB REQUEUE")),
    Signature("heartbeat-lost", LOSS, ("heartbeat timeout", "heartbeats)"),
              r"Task \S*?(?P<accused>\d{1,6}) heartbeat timeout|stopped sending heartbeats"),
    Signature("peer-lost", LOSS, ("reset by peer", "closed by peer", "closed by remote", "remote process exited",
                                  "RemoteError", "another task died", "Connection refused", "Failed to recv, got 0",
                                  "Error: Broken pipe"),
              r"(?i)^(?!.{0,400}(slurmstepd|retry|urllib|wandb|client socket has failed)).{0,600}?"
              r"(gloo|nccl|rccl|c10d|socket|TCPStore|Dist\w+Error|another task died)"),
    Signature("cancelled", STOP, ("CANCELLED AT", "KeyboardInterrupt", "SignalException"),
              r"CANCELLED AT \S+ (\*\*\*|DUE to SIGNAL)|KeyboardInterrupt\s*$|SignalException: Process"),
    Signature("unknown", EXIT, ("srun: error", "ChildFailedError", "Test NCCL failure", "Test failure",
                                "non-zero exit code", "Check failed", "Fatal Python error", "terminate called",
                                "(core dumped)"),
              r"srun: error: \S+ tasks? |ChildFailedError:|Test (NCCL )?failure|exit code\. Per|Check failed: "
              r"|Fatal Python error|terminate called|core dumped"),
    # What a shell or a launcher says of a process that died in silence.
    Signature("unknown", EXIT, ("Killed", "exited on signal", "(exitcode: ", "exits with return", "DUE TO "),
              r"(^|: +\d+ |^ *\d+: )Killed(  |\s*$)|exited on signal \d|failed \(exitcode: |exits with return code"
              r"|DUE TO TASK FAIL"),
    # A program that refused to start.
    Signature("unknown", EXIT, ("in XLA_FLAGS", "No module named", "can't open file", "unrecognized arguments"),
              r"Unknown flags? in XLA_FLAGS|python[\d.]*: (No module named|can't open file)|: error: unrecognized arg"),
)
# fmt: on

RELAYED = re.compile(
    r"(ChildFailed|CalledProcess|Dist\w+|Rendezvous\w+|BrokenPipe)Error|NCCL (error|operation|communicator)"
)
"""Exceptions that report a failure elsewhere, which other lines may name."""

HARMLESS = re.compile(r"CCL INFO |failed call to cuInit|\b\w+Warning: |^\++ |^(?:\S+:)?\s+(?:raise|except|if|#) ")
"""Lines that only look bad: the library's notes on optional plugins, Python's warnings, echoed source, and the search
for NVIDIA GPUs that TensorFlow makes when a data pipeline imports it."""
