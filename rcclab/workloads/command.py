"""`kind: command`: any program, run as it is once on each node."""

from rcclab.workloads.spec import Command, Target, Workload, WorkloadError


def build(workload: Workload, target: Target) -> Command:
    if not (workload.command and workload.command[0]):
        raise WorkloadError("command", "this key is required. Add it, such as: command: [python, train.py]")
    only_markers = workload.success and not (workload.steps or workload.step_pattern)
    return Command(argv=workload.command, steps=workload.steps, measure="markers" if only_markers else "steps")
