"""Ask Slurm through its commands, in text formats that hold across releases. Any of them may be a site's wrapper."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rcclab.host import commands
from rcclab.scheduler.queue_records import (
    GpuGrant,
    Job,
    Listing,
    Partition,
    SlurmNode,
    SlurmUnavailableError,
    elements,
    exit_code,
)
from rcclab.units import parse_slurm_time

TIMEOUT_SECONDS = 45.0
NO_CONTACT = re.compile(
    r"Unable to contact slurm controller|Socket timed out|Zero Bytes were transmitted|Communication|"
    r"Connection (?:refused|reset|timed out)|Transport endpoint|Unexpected message|Message (?:send|receive) failure|"
    r"backup controller in standby|persistent connection"
)
"""How Slurm's commands say that a request or its answer did not get through."""

# These set a default filter or format, such as SQUEUE_PARTITION, under which a live job would seem gone.
_PREFERENCES = ("SQUEUE_", "SACCT_", "SCONTROL_", "SCANCEL_")
_QUEUE_FIELDS = "JobID:|,JobArrayID:|,State:|,NodeList:|,RestartCnt:|,TimeLeft:|,exit_code:|,Reason:"
_ACCOUNT_FIELDS = "JobIDRaw,JobID,State,ExitCode"
_JOB = r" *(\d+) *\| *(\d+(?:[_+][^|\s]+)?) *\|"
_QUEUE_ROW = re.compile(_JOB + r" *([A-Z_]+) *\|([^|\n]*)\| *(\d+) *\|([^|\n]*)\| *([\d:]+) *\|(.*)")
_ACCOUNT_ROW = re.compile(_JOB + r"([A-Z_]+)[^|\n]*\|(\d+:\d+)")
_QUEUE_HEADING = re.compile(r"JOBID *\| *JOBID *\| *STATE *\|")
_COLOURS = re.compile(r"\x1b(?:\[[0-9;]*[A-Za-z]|\(B)")
_FAILURE = re.compile(rf"(?m)(?:slurm_load_\w+ error|^s\w+: fatal|^s\w+: error: .*(?:{NO_CONTACT.pattern})).*")


def jobs(numbers: Sequence[str]) -> Listing:
    argv = ["squeue", "--all", "--array", "--states=all", f"--jobs={','.join(numbers)}", f"--Format={_QUEUE_FIELDS}"]
    text = _output_unless(argv, "Invalid job id specified")
    return [] if text is None else read_queue(text)


def accounted(numbers: Sequence[str]) -> Listing:
    """sacct gives a row for each start of a job, the oldest first. The last one counts."""
    argv = ["sacct", "--noheader", "--parsable2", "--allocations", "--duplicates", f"--jobs={','.join(numbers)}"]
    text = _output_unless([*argv, f"--format={_ACCOUNT_FIELDS}"], "accounting storage is disabled") or ""
    return [
        (number, Job(id=element, state=state, exit_code=exit_code(status)))
        for number, job_id, state, status in _rows(text, _ACCOUNT_ROW)
        for element in elements(job_id)
    ]


def nodes() -> list[SlurmNode]:
    if found := read_nodes(output_of(["scontrol", "--all", "--oneliner", "show", "nodes"])):
        return found
    raise _unreadable("scontrol")


def partitions(site: Mapping[str, str]) -> list[Partition]:
    """`site` is the answer of `config`, which holds where a partition has no setting of its own."""
    text = output_of(["scontrol", "--all", "--oneliner", "show", "partitions"])
    return [_partition(fields, site) for fields in _records(text, "PartitionName")]


def jobs_logging_to(folder: Path) -> list[str]:
    """Return the numbers of this user's active jobs and arrays whose output goes to `folder`."""
    # The state comes first, so that a banner's last digits cannot join the job's number.
    text = output_of(["squeue", "--all", f"--user={os.getuid()}", "--Format=State:|,ArrayJobID:|,STDOUT:"])
    path, rows = os.fsencode(folder).decode(errors="replace"), re.findall(r"(?m)[A-Z]\|(\d+)\|(/.*)/[^/]*$", text)
    if not rows and "STATE|ARRAY_JOB_ID|" not in text:
        raise _unreadable("squeue")
    # Releases differ in whether they print the path as it was given, with each % doubled.
    return list(dict.fromkeys(number for number, place in rows if place in (path, path.replace("%", "%%"))))


def end_time(job: str) -> float | None:
    """Return when a job ended, in seconds since the epoch, if the controller still knows."""
    argv = ["squeue", "--noheader", "--all", "--states=all", f"--jobs={job}", "--Format=State:|,EndTime:"]
    found = re.search(r"[A-Z]\|(\d{10,})", _output_unless(argv, "Invalid job id specified") or "")
    return float(found[1]) if found else None


def gpu_grant(job: str) -> GpuGrant:
    text = output_of(["scontrol", "--details", "--oneliner", "show", "job", job])
    counts = tuple(map(_gpus, re.findall(r" Nodes=\S+ CPU_IDs=\S* Mem=\S* GRES=(\S*)", text)))
    return GpuGrant(counts, reaches_steps=bool(re.search(r" TresPer(Node|Socket|Task)=\S*gpu", text)))


def config() -> dict[str, str]:
    return dict(re.findall(r"(?m)^(\w\S*) += (.*?) *$", output_of(["scontrol", "show", "config"])))


def output_of(argv: Sequence[str], *, timeout: float | None = None) -> str:
    """Run one of Slurm's commands, and raise SlurmUnavailableError if it fails."""
    return _output_unless(argv, None, timeout) or ""


def _output_unless(argv: Sequence[str], expected_error: str | None, timeout: float | None = None) -> str | None:
    """Like `output_of`, but return None for a failure whose message contains `expected_error`."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(_PREFERENCES)}
    env["SLURM_BITSTR_LEN"] = "0"  # Or a long list of array indexes is cut short.
    env["SLURM_TIME_FORMAT"] = "%s"
    timeout = timeout or TIMEOUT_SECONDS
    try:
        done = commands.attempt(argv, env=env, timeout=timeout)
    except commands.CommandNotFoundError as error:
        raise SlurmUnavailableError(f"{error}. Use a login node of the cluster, or load its Slurm module.") from None
    except commands.CommandTimeoutError:
        raise SlurmUnavailableError(
            f"Slurm did not answer {argv[0]} within {timeout:g} s. Check `scontrol ping`, and try again."
        ) from None
    printed = _COLOURS.sub("", f"{done.stderr}\n{done.stdout}")
    # A wrapper that prints something afterwards loses the exit code, and no answer would pass for an empty queue.
    failure = _FAILURE.search(printed)
    if done.returncode == 0 and not failure:
        return _COLOURS.sub("", done.stdout)
    if expected_error and expected_error in printed:
        return None
    said = failure[0] if failure else commands.complaint(done).splitlines()[-1]
    raise SlurmUnavailableError(f"Slurm did not answer {argv[0]} ({said}). Check `scontrol ping`, and try again.")


def read_queue(text: str) -> Listing:
    """Only squeue's heading shows that the queue is empty. With neither heading nor rows, the answer was lost."""
    rows = _rows(text, _QUEUE_ROW)
    if not rows and not _QUEUE_HEADING.search(text):
        raise _unreadable("squeue")
    return [
        (
            number,
            Job(
                id=element,
                state=state,
                reason=reason,
                nodes=nodelist,
                restarts=int(restarts),
                seconds_left=_seconds_left(left),
                exit_code=exit_code(status),
            ),
        )
        for number, job_id, state, nodelist, restarts, left, status, reason in rows
        for element in elements(job_id)
    ]


def read_nodes(text: str) -> list[SlurmNode]:
    return [_node(fields) for fields in _records(text, "NodeName")]


def _records(text: str, first_key: str) -> list[dict[str, str]]:
    """Read scontrol's lines. The first of each key counts, since free text such as Reason comes last."""
    return [
        {key: value for key, value in reversed(re.findall(r"(\w+)=(\S*)", line)) if value != "(null)"}
        for line in re.findall(rf"{first_key}=\S+ .*\bState=.*", text)
    ]


def _partition(fields: Mapping[str, str], site: Mapping[str, str]) -> Partition:
    limits_memory = _number(fields, "MaxMemPerNode") or _number(fields, "MaxMemPerCPU")
    memory = fields if limits_memory else site
    return Partition(
        name=fields["PartitionName"],
        default=fields.get("Default") == "YES",
        state=fields["State"],
        min_nodes=_number(fields, "MinNodes") or 0,
        max_nodes=_number(fields, "MaxNodes"),
        max_seconds=parse_slurm_time(fields.get("MaxTime", "")),
        max_cpus=_number(fields, "MaxCPUsPerNode"),
        max_memory=_number(memory, "MaxMemPerNode"),
        max_memory_per_cpu=_number(memory, "MaxMemPerCPU"),
        default_memory=_default_memory(fields, site),
        sets_cpus_per_gpu=any("DefCpuPerGPU" in one.get("JobDefaults", "") for one in (fields, site)),
    )


def _default_memory(fields: Mapping[str, str], site: Mapping[str, str]) -> dict[str, int]:
    settings = fields if _number(fields, "DefMemPerNode") or _number(fields, "DefMemPerCPU") else site
    amounts = {unit: amount for unit in ("CPU", "Node") if (amount := _number(settings, f"DefMemPer{unit}"))}
    per_gpu = re.search(r"DefMemPerGPU=(\d+)", f"{fields.get('JobDefaults')} {site.get('JobDefaults')}")
    return amounts | ({"GPU": int(per_gpu[1])} if per_gpu else {})


def _number(fields: Mapping[str, str], key: str) -> int | None:
    return int(fields[key]) if fields.get(key, "").isdecimal() else None


def _node(fields: Mapping[str, str]) -> SlurmNode:
    name = fields["NodeName"]
    return SlurmNode(
        name=name,
        address=fields.get("NodeAddr", name),
        state=fields["State"],
        partitions=tuple(filter(None, fields.get("Partitions", "").split(","))),
        gpus=_gpus(fields.get("Gres", "")),
        cpus=_number(fields, "CPUEfctv") or _number(fields, "CPUTot") or 0,
        memory=(_number(fields, "RealMemory") or 0) - (_number(fields, "MemSpecLimit") or 0),
    )


def _gpus(resources: str) -> int:
    """Count the GPUs in a list of generic resources, such as `gpu:mi300x:8(S:0-1),nic:8`."""
    counts = re.findall(r"(?:^|,)gpu(?::[^,]*?)??(?::(\d+))?(?=,|$)", re.sub(r"\(.*?\)", "", resources))
    return sum(int(count or 1) for count in counts)


def _rows(text: str, row: re.Pattern[str]) -> list[tuple[str, ...]]:
    """Pick the rows out of whatever else a site's wrapper prints."""
    return [tuple(field.strip() for field in fields) for fields in row.findall(text)]


def _unreadable(command: str) -> SlurmUnavailableError:
    return SlurmUnavailableError(
        f"{command} did not print what it was asked for. Check `scontrol ping`, and whether {command} is a wrapper "
        "that changes its output."
    )


def _seconds_left(text: str) -> int | None:
    return 0 if text == "INVALID" else parse_slurm_time(text)  # INVALID: the job has run past its limit.
