"""Ask Slurm through its commands, in text formats that hold across releases."""

import os
import re
from collections import Counter
from collections.abc import Sequence

from rcclab.host import commands
from rcclab.scheduler.queue_records import Job, Listing, Node, SlurmUnavailableError, elements, exit_code
from rcclab.units import parse_slurm_time
from rcclab_analysis.errors import InputError

TIMEOUT_SECONDS = 45.0

# These set a default filter or format, such as SQUEUE_PARTITION, under which a live job would seem gone.
_PREFERENCES = ("SQUEUE_", "SACCT_", "SCONTROL_", "SLURM_TIME_FORMAT")
_QUEUE_FIELDS = "JobID:|,JobArrayID:|,State:|,NodeList:|,RestartCnt:|,TimeLeft:|,exit_code:|,Reason:"
_ACCOUNT_FIELDS = "JobIDRaw,JobID,State,NodeList,ExitCode"
_RESTARTED = ("REQUEUED", "NODE_FAIL", "PREEMPTED")


def jobs(numbers: Sequence[str]) -> Listing:
    argv = ["squeue", "--noheader", "--all", "--array", "--states=all", f"--jobs={','.join(numbers)}"]
    return read_queue(output_of([*argv, f"--Format={_QUEUE_FIELDS}"], empty_on="Invalid job id specified"))


def accounted(numbers: Sequence[str]) -> Listing:
    argv = ["sacct", "--noheader", "--parsable2", "--allocations", "--duplicates", f"--jobs={','.join(numbers)}"]
    return read_accounts(output_of([*argv, f"--format={_ACCOUNT_FIELDS}"], empty_on="accounting storage is disabled"))


def nodes() -> list[Node]:
    return read_nodes(output_of(["scontrol", "--all", "--oneliner", "show", "nodes"]))


def hostnames(nodelist: str) -> list[str]:
    names = output_of(["scontrol", "show", "hostnames", "--", nodelist], empty_on="Invalid hostlist").split()
    if not names:
        raise InputError(f"{nodelist!r} is not a Slurm node list. Write one as in gpu[01-04,07].")
    return names


def config() -> dict[str, str]:
    return dict(re.findall(r"(?m)^(\w\S*) += (.*?) *$", output_of(["scontrol", "show", "config"])))


def output_of(argv: Sequence[str], *, empty_on: str | None = None) -> str:
    """Run a query. A failure whose message contains `empty_on` gives no output, and any other is raised."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(_PREFERENCES)}
    env["SLURM_BITSTR_LEN"] = "0"  # Or a long list of array indexes is cut short.
    try:
        done = commands.attempt(argv, env=env, timeout=TIMEOUT_SECONDS)
    except commands.CommandNotFoundError as error:
        raise SlurmUnavailableError(f"{error}. Use a login node of the cluster, or load its Slurm module.") from None
    except commands.CommandTimeoutError:
        raise SlurmUnavailableError(
            f"Slurm did not answer {argv[0]} within {TIMEOUT_SECONDS:g} s. Check `scontrol ping`, and try again."
        ) from None
    if done.returncode == 0:
        return done.stdout
    if empty_on and empty_on in done.stderr:
        return ""
    said = commands.complaint(done).splitlines()[-1]
    raise SlurmUnavailableError(f"Slurm did not answer {argv[0]} ({said}). Check `scontrol ping`, and try again.")


def read_queue(text: str) -> Listing:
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
        for number, job_id, state, nodelist, restarts, left, status, reason in _rows(text, 8)
        for element in elements(job_id)
    ]


def read_accounts(text: str) -> Listing:
    """Read sacct's rows: one for each start of a job, the oldest first."""
    latest: dict[str, tuple[str, Job]] = {}
    restarts: Counter[str] = Counter()
    for number, job_id, words, nodelist, status in _rows(text, 5):
        state = words.split()[0]
        for element in elements(job_id):
            nodes = "" if nodelist == "None assigned" else nodelist
            job = Job(id=element, state=state, nodes=nodes, restarts=restarts[element], exit_code=exit_code(status))
            latest[element] = (number, job)
            restarts[element] = restarts[element] + 1 if state in _RESTARTED else 0
    return list(latest.values())


def read_nodes(text: str) -> list[Node]:
    return [_node(line) for line in text.splitlines() if line.startswith("NodeName=")]


def _node(line: str) -> Node:
    # The first of each key counts, since free text such as Reason comes last and may hold anything.
    fields = {key: value for key, value in reversed(re.findall(r"(\w+)=(\S*)", line)) if value != "(null)"}
    name = fields["NodeName"]
    resources = re.sub(r"\(.*?\)", "", fields.get("Gres", ""))
    return Node(
        name=name,
        address=fields.get("NodeAddr", name),
        host=fields.get("NodeHostName", name),
        state=fields["State"],
        partitions=tuple(filter(None, fields.get("Partitions", "").split(","))),
        gpus=sum(int(count or 1) for count in re.findall(r"(?:^|,)gpu(?::[^,]*?)??(?::(\d+))?(?=,|$)", resources)),
        features=tuple(filter(None, fields.get("AvailableFeatures", "").split(","))),
    )


def _rows(text: str, width: int) -> list[list[str]]:
    rows = [[field.strip() for field in line.split("|", width - 1)] for line in text.splitlines()]
    for row in rows:
        # A line that starts with no job number is the banner of a site's wrapper, or the name of a cluster.
        if row[0][:1].isdigit() and len(row) != width:
            raise SlurmUnavailableError(f"cannot read Slurm's answer {'|'.join(row)!r}. Does a wrapper change it?")
    return [row for row in rows if row[0].isdigit()]


def _seconds_left(text: str) -> int | None:
    return 0 if text == "INVALID" else parse_slurm_time(text)  # INVALID: the job has run past its limit.
