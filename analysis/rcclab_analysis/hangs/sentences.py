"""Put the answer to a hang into words, with the advice that follows from it."""

import signal
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rcclab_analysis.hangs.ledger import OpenCollective
from rcclab_analysis.hangs.names import CLIQUE, INIT, RENDEZVOUS
from rcclab_analysis.hangs.stacks import frame_text
from rcclab_analysis.hangs.standing import ProcessStanding, State, having
from rcclab_analysis.results.causes import cause_named
from rcclab_analysis.results.hang import HangKind
from rcclab_analysis.wording import listed, ranks_named, some

KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)
"""The exit codes of a process that got SIGKILL: its own, and that of a shell or container around it."""

_STATES: dict[State, str] = {
    "killed": "dead",
    "gone": "dead",
    "silent": "not answering",
    "raised": "raised an exception",
    "unseen": "no stack",
}
_ADVICE: dict[HangKind, str] = {
    "late": "Find out what holds it up there, such as a data loader, a file system or a lock. The ranks that wait are "
    "not at fault. If it pauses there on purpose, raise the watchdog's limit.",
    "stopped": "A signal or a debugger stopped it. Find out who sent SIGSTOP or attached to it, such as a profiler or "
    "a job that suspends others.",
    "dead": "Read the end of its log, and dmesg on its node. A process that dies with no message was often killed "
    "for want of host memory: ask Slurm for more (--mem=0 takes all), or use fewer data loader workers.",
    "silent": "See on its node whether the process is stopped or gone, and read dmesg there. If it is running, check "
    "the network to that node.",
    "raised": "Fix that exception: its traceback is in the rank's log. The process did not exit because its clean-up "
    "waits for the other ranks.",
    "compiling": cause_named("compile-stall").advice,
    "ahead": "The ranks made different numbers of collectives. Look for a branch that only some ranks take, or for "
    "shards of data with different lengths.",
    "mismatch": cause_named("collective-mismatch").advice,
    "network": "No rank is missing, so suspect the network, the library or a GPU. Look for the library's warnings and "
    "for errors on the links. If only one arm hangs, suspect its build or settings. If all do, try other nodes.",
    "deadlock": "Each rank waits for another. Check that all make their collectives in the same order, and that each "
    "receive has its send.",
    "stuck": "Look at what that line needs on every node, such as a shared file system or a server. If the run "
    "pauses there on purpose, raise the watchdog's limit.",
}


class Conclusion(NamedTuple):
    kind: HangKind
    culprits: Sequence[ProcessStanding]
    everyone: Sequence[ProcessStanding]
    collective: OpenCollective | None

    def noun(self, number: int) -> str:
        """A rank is a node, so where one has several trainers, they are counted as processes."""
        if all(len(one.rank.processes) <= 1 for one in self.everyone):
            return "rank" if number == 1 else "ranks"
        return "process" if number == 1 else "processes"

    def the_other(self, number: int) -> str:
        return f"The other {self.noun(1)}" if number == 1 else f"The other {number:,} {self.noun(number)}"

    @property
    def all(self) -> str:
        number = len(self.everyone)
        return "The only rank" if number == 1 else f"All {number:,} {self.noun(number)}"


def state_text(one: ProcessStanding) -> str:
    if one.state == "waiting":
        return f"waiting in {one.collective}" if one.collective else "waiting"
    if one.state == "unseen" and one.missed:
        return "in no collective"
    return "holding the GIL" if one.state == "working" and one.process.holds_gil else _STATES.get(one.state, one.state)


def advice_for(found: Conclusion) -> str | None:
    """Return None where the advice of the stall's cause is as good as any."""
    if found.kind == "network" and found.collective and found.collective.name in (INIT, RENDEZVOUS, CLIQUE):
        return (
            "All ranks have arrived, and cannot connect. Check that NCCL_SOCKET_IFNAME and NCCL_IB_HCA name links "
            "that all nodes share, and that the number of ranks and the coordinator's address are right on each."
        )
    return _ADVICE.get(found.kind)


def summary_of(found: Conclusion) -> str:
    if found.kind == "moving":
        compiling = having(found.everyone, "compiling")
        return f"{_subject(compiling, 'is', 'are')} compiling." if compiling else "Nothing shows a hang."
    if found.kind == "mismatch":
        return _mismatch(found)
    sentences = [*_of_culprits(found), _of_the_others(found)] if found.culprits else _of_nobody(found)
    return " ".join(filter(None, sentences))


def _of_culprits(found: Conclusion) -> list[str]:
    culprits, first = found.culprits, found.culprits[0]
    is_, at = _subject(culprits, "is", "are"), _at(culprits)
    match found.kind:
        case "late":
            they_are = "It is" if len(culprits) == 1 else "They are"
            helper = f", and waits for a worker at {frame_text(first.waits_on)}" if first.waits_on else ""
            place = f"{they_are}{at}{helper if len(culprits) == 1 else ''}." if at else ""
            if found.collective:
                return [f"{_subject(culprits)} never reached {found.collective}.", place]
            return [f"{_subject(culprits, 'holds', 'hold')} up the run.", place]
        case "stopped":
            return [f"{is_} stopped by a signal{at}."]
        case "dead" if first.rank.exit_code in KILLED:
            return [f"{is_} dead, killed by signal 9 (SIGKILL)."]
        case "dead":
            return [f"{is_} dead."]
        case "silent":
            return [f"{is_} stopped, dead or cut off: the library gets no answer from there."]
        case "raised":
            return [f"{_subject(culprits)} raised an exception{at}, and did not exit ({first.process.error})."]
        case "compiling":
            return [f"{is_} still compiling{at}."]
    without = f" without {found.collective}" if found.collective else ", as if a collective had been skipped"
    return [f"{_subject(culprits)} went ahead and finished{without}."]


def _of_the_others(found: Conclusion) -> str:
    others = len(found.everyone) - len(found.culprits)
    waiting = having(found.everyone, "waiting")
    if not waiting:
        return "The others have finished." if len(having(found.everyone, "finished")) == others else ""
    what = ""
    if found.collective and (there := [one for one in waiting if one.collective == found.collective]):
        waiting, what = there, f" in {found.collective}"
        if found.kind in ("late", "ahead"):  # The sentence before has named it.
            what = f" in that {found.collective.name}" if found.collective.sequence else " in it"
    number = len(waiting)
    who = found.the_other(number) if number == others else f"Of the others, {number:,} {found.noun(number)}"
    return f"{who} {'waits' if number == 1 else 'wait'}{_clauses(what, _at(waiting))}."


def _of_nobody(found: Conclusion) -> list[str]:
    everyone, waiting = found.everyone, having(found.everyone, "waiting")
    be = "is" if len(everyone) == 1 else "are"
    match found.kind:
        case "network" if len(waiting) == len(everyone) and len({one.collective for one in waiting}) == 1:
            what = f" in the same collective, {found.collective}" if found.collective else ""
            return [f"{found.all} {be} waiting{_clauses(what, _at(waiting))}.", "None is missing."]
        case "network":
            return [f"{_waiters(found)}.", "Every member has entered the collective that they wait in."]
        case "deadlock":
            return [f"{found.all} {be} waiting, but not in one collective."]
        case "stuck":
            return [f"{found.all} {be}{_at(everyone)}.", "Nothing shows a wait for another rank."]
        case "compiling":
            compiling = having(everyone, "compiling")
            who = f"{found.all} {be}" if len(compiling) == len(everyone) else _subject(compiling, "is", "are")
            return [f"{who} still compiling{_at(compiling)}."]
        case "raised":
            return [f"{found.all} raised an exception{_at(everyone)} ({everyone[0].process.error})."]
        case "stopped" | "dead":
            return [f"{found.all} {be} {found.kind}."]
        case "ahead":
            return [f"{_waiters(found)}.", "The others have finished."]
    absent = [one for one in everyone if one.missed and one.state != "waiting"]
    unseen = [one for one in having(everyone, "unseen") if not one.missed]
    return [
        "The run has stalled, and the evidence names no rank.",
        f"{_waiters(found)}." if waiting else "",
        f"{_subject(absent, 'is', 'are')} behind, and may be waiting too." if absent else "",
        f"Nothing is known of {_named(unseen)}." if unseen else "",
    ]


def _waiters(found: Conclusion) -> str:
    waiting = having(found.everyone, "waiting")
    one_collective = found.collective and len({one.collective for one in waiting}) == 1
    return f"{_subject(waiting, 'waits', 'wait')}{f' in {found.collective}' if one_collective else ''}{_at(waiting)}"


def _mismatch(found: Conclusion) -> str:
    callers = defaultdict(list)
    for one in found.everyone:
        if one.called:
            callers[one.called].append(one)
    sizes_differ = len({call.name for call in callers}) == 1
    sentences = []
    for call, who in sorted(callers.items(), key=lambda entry: len(entry[1]))[-3:]:
        most = found.culprits and call == found.collective
        subject = found.the_other(len(who)) if most else _subject(who)
        sentences.append(f"{subject} called {call}{f' on {call.shape}' if sizes_differ else ''}{_at(who)}.")
    return " ".join(sentences)


def _clauses(*parts: str) -> str:
    return ",".join(filter(None, parts))


def _at(group: Sequence[ProcessStanding]) -> str:
    places = [where for where, _ in Counter(one.where for one in group).most_common() if where]
    return f" at {listed(places) if len(places) <= 2 else some(places, 2) + ' places'}" if places else ""


def _subject(group: Sequence[ProcessStanding], singular: str = "", plural: str = "") -> str:
    names = _named(group)
    return f"{names[:1].upper()}{names[1:]} {singular if len(group) == 1 else plural}".rstrip()


def _named(group: Sequence[ProcessStanding]) -> str:
    """Name the ranks with their nodes, and where a node has several trainers, which of them are meant."""
    by_rank = defaultdict(list)
    for one in group:
        by_rank[one.rank.rank].append(one)
    return ranks_named([(rank, _node(own)) for rank, own in sorted(by_rank.items())])


def _node(own: Sequence[ProcessStanding]) -> str:
    rank, processes = own[0].rank, [one.process for one in own]
    if len(rank.processes) <= 1:
        return rank.node
    numbered = all(process.world_rank is not None for process in processes)
    numbers = sorted(process.world_rank or 0 if numbered else process.pid for process in processes)
    noun = ("global rank" if numbered else "pid") + ("" if len(numbers) == 1 else "s")
    return ", ".join(filter(None, [rank.node, f"{noun} {some(list(map(str, numbers)))}"]))
