"""Signatures of the programs that start a trainer: container runtimes, Slurm, MPI and torchrun."""

from rcclab_analysis.diagnosis.signatures.base import CRASH, EXIT, HINT, NETWORK, NODE, ROOT, SCHEDULER, STOP, Signature

# fmt: off
SOURCES = {
    "pyxis": (
        Signature("container-error", ROOT, ("pyxis", "option '--container-"),
                  r"error: pyxis: (?!epilog)|spank_pyxis\.so: .{0,40}failed|pyxis. option .{0,60}not found"
                  r"|unrecognized option",
                  "slurmstepd: error: pyxis: container start failed with error code: 1"),
        Signature("container-error", ROOT, ("enroot-",), r"enroot-(nsenter|mount|switchroot): failed to",
                  "enroot-mount: failed to mount: /data at /rootfs/data: No such file or directory"),
    ),
    "Docker, Podman and Apptainer": (
        Signature("container-error", ROOT, ("Error response from daemon", "Docker daemon", "OCI runtime", "docker: ",
                                            "image not known", "exec format", "exec user", "run --help",
                                            "nvidia-container-cli"),
                  r"from daemon(?!: (No such container|[Cc]annot kill|removal of))|connect to the Docker daemon"
                  r"|OCI runtime.{0,40}(failed|error|not found)|docker: (invalid|command not found|not found|permiss)"
                  r"|image not known|exec format error|exec user process caused|(docker|podman) run --help'"
                  r"|nvidia-container-cli: [\w ]{1,30} error",
                  "docker: Error response from daemon: manifest for lab:1 not found"),
        # Podman names itself in none of its errors.
        Signature("container-error", ROOT, ("Error: crun:", "Error: runc:", "Error: statfs /", "Error: stat /dev/",
                                            "Error: container-init ", "Error: short-name ",
                                            "Error: creating container ", "Error: looking up supplemental groups"),
                  r"(?<!\w)Error: ",
                  "Error: stat /dev/kfd: no such file or directory"),
        Signature("container-error", ROOT, ("FATAL", "ERROR  : ", "(catatonit:"),
                  r"FATAL:   |ERROR  : Failed to create|FATAL tini \(\d+\)\] exec|\(catatonit:\d+\): failed to exec",
                  "FATAL:   could not open image /lab/a.sif"),
    ),
    "Slurm": (
        Signature("host-oom", ROOT, ("oom-kill", "oom_kill", "Out Of Memory", "OUT_OF_MEMORY", "xceeded "),
                  r"Detected \d+ oom.kill|task.{0,40}: Out Of Memory|(?<!_)OUT_OF_MEMORY"
                  r"|Exceeded (job|step) memory|exceeded memory limit",
                  "slurmstepd: error: Detected 2 oom_kill events in StepId=7.0."),
        Signature("launch-failure", ROOT, ("error: ",),
                  r"error: (execve\(\): |Unable to (create step for job|allocate resources|confirm allocation"
                  r"|configure MPI plugin|attach to interconnect)|Task launch for \S+ failed|Application launch failed"
                  r"|task \d+ launch failed|timeout waiting for task launch|[Ii]nvalid (MPI type|node list)"
                  r"|MPI: (Cannot|Unable to)|(Task|--task-|srun )[Pp]rolog failed|Failed to invoke (spank|task)"
                  r"|Could not open std(out|err) file|Job creation failure|Batch job submission failed"
                  r"|Only allocated \d+ nodes|CPU binding outside of job step|Invalid generic resource|execve\(\S+\): "
                  r"|Allocation failure of \d+ nodes|Hostlist is empty|No nodes in allocation|Failed to broadcast"
                  r"|You asked for \d+ tasks but|Slurm job \d+ has expired|(container|namespace)_g_join\S*( failed|: )"
                  r"|(Couldn't find the specified plugin name|cannot (find|create)) .{0,30}mpi)",
                  "slurmstepd: error: execve(): all_reduce_perf: No such file or directory"),
        Signature("launch-failure", ROOT, ("srun: fatal: ",), "",
                  "srun: fatal: SLURM_MEM_PER_CPU and SLURM_MEM_PER_NODE are mutually exclusive."),
        Signature("node-failure", NODE, ("DUE TO NODE FAIL", "Node failure on", "NODE_FAIL", "borting, "),
                  r"DUE TO NODE FAIL|Node failure on|(State|state)\W{1,2}NODE_FAIL"
                  r"|[Aa]borting, (io error|step missing|can not test connection)",
                  "srun: error: Node failure on n2"),
        Signature("time-limit", SCHEDULER, ("DUE TO TIME LIMIT", "xceeded its time limit"), "",
                  "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-05T10:00:00 DUE TO TIME LIMIT ***"),
        Signature("preempted", SCHEDULER, ("DUE TO PREEMPTION", "DUE TO JOB REQUEUE"), "",
                  "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-05T10:00:00 DUE TO JOB REQUEUE ***"),
        Signature("cancelled", STOP, ("CANCELLED AT",), r"CANCELLED AT \S+ (\*\*\*|DUE to SIGNAL)",
                  "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-05T10:00:00 ***"),
        Signature("unknown", EXIT, ("srun: error", "DUE TO ", "Job step aborted", "forcing job termination"),
                  r"srun: error: \S+ tasks? |DUE TO (TASK FAIL|JOB NOT (ENDING|RUNNING))|srun: (Job step ab|forcing)",
                  "srun: error: n1: tasks 0-7: Exited with exit code 1"),
    ),
    "Open MPI and PMIx": (
        Signature("launch-failure", ROOT, ("was unable to ", "direct launched using", "not enough slots",
                                           "daemon has unexpectedly failed", "attempt to run as root",
                                           "job are already filled", "No nodes are available for this job",
                                           "Your job failed to map", "No available launching agents",
                                           "There are no allocated resources", "execvp error on file",
                                           "unable to run bstrap_proxy"),
                  r"was unable to (launch the|find the specified exec|start the specified|reliably start)"
                  r"|direct launched|not enough slots|daemon has unexpectedly|attempt to run as root|already filled"
                  r"|available for this job|failed to map|launching agents|no allocated resources|execvp error|bstrap",
                  "There are not enough slots available in the system to satisfy the 16"),
        # Start-up also fails when a peer has died, so an error of that peer comes first.
        Signature("launch-failure", NETWORK, ("MPI_Init", "MPI_INIT", "PMI2_Init", "PMIx_Init", "mpi/pmix",
                                              "init failed for some", "mpi/pmi2: "),
                  r"(error occurred|Fatal error) in P?MPI_Init|MPI_INIT (has )?failed|PMI[2x]_Init failed"
                  r"|init failed for some reason|mpi/pmi2: (failed|invalid PMI1|unsupported PMI|inconsistent client)"
                  r"|error: .{0,120}mpi/pmix(?!.{0,120}Error handler invoked)",
                  "*** An error occurred in MPI_Init"),
        Signature("unreachable", NETWORK, ("does not know how to route", "unable to reach each other",
                                           "Could not resolve hostname", "failed to TCP connect",
                                           "unable to complete a TCP connection", "lost communication with",
                                           "MPI process is unreachable", "ssh: connect to host"), "",
                  "ssh: Could not resolve hostname n2: Name or service not known"),
        Signature("unreachable", NETWORK, ("Destination is unreachable",), r"(?i)uc[xp]",
                  "pml_ucx.c:424  Error: ucp_ep_create(proc=3) failed: Destination is unreachable"),
        Signature("unknown", CRASH, ("MPI_ABORT was invoked",), "",
                  "MPI_ABORT was invoked on rank 3 in communicator MPI_COMM_WORLD"),
        Signature("unknown", EXIT, ("non-zero exit code", "non-zero status", "exited on signal", "exited due to proc",
                                    "An error occurred in MPI_", "BAD TERMINATION", "Process received signal",
                                    "MPICH ERROR"),
                  r"exit code\. Per|processes exited with non-zero|on signal \d|due to process|in MPI_|BAD TERM"
                  r"|\*\*\* Process received signal|MPICH ERROR",
                  "mpirun noticed that process rank 3 with PID 7 on node n1 exited on signal 9 (Killed)."),
        Signature("unknown", HINT, ("OPAL ERROR", "UCX  ERROR"), "",
                  "[n1:7] OPAL ERROR: Not initialized in file pmix3x_client.c at line 112"),
    ),
    "torchrun and other launchers": (
        Signature("cancelled", STOP, ("SignalException", "death signal"),
                  r"SignalException: Process|Received \S+ death signal",
                  "api.py:739] Received 15 death signal, shutting down workers"),
        Signature("launch-failure", HINT, ("Host key verification failed", "Permission denied (publickey",
                                           "command not found"),
                  r"Host key|publickey|\b(torchrun|python[\d.]*|mpirun|mpiexec|srun|deepspeed|\w+_perf): command not",
                  "run.sh: line 3: torchrun: command not found", may_end=True),
        Signature("unknown", EXIT, ("ChildFailedError", "(exitcode: ", "exits with return", "exited with code",
                                    "ssh exited with", "A worker died or was killed"),
                  r"ChildFailedError:|failed \(exitcode: |exits with return code"
                  r"|(torchrun|launcher) exited with code [1-9]|ssh exited with exit code|worker died",
                  "failed (exitcode: 1) local_rank: 0 (pid: 7) of binary: python3"),
    ),
}
# fmt: on
