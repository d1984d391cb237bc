"""The agent reports to the driver, prepares the image, runs the workload, and cleans up when its input ends."""

import os
import queue
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from rcclab import protocol
from rcclab.host import scratch, secrets
from rcclab.host.owner import owner_name
from rcclab.host.placement import own_node
from rcclab.host.processes import family
from rcclab.launch import RUNTIMES
from rcclab.protocol import TEXT_LIMIT, Assignment, Command, Event, Remark, Trouble
from rcclab.rank import network, script_containers
from rcclab.rank.evidence import Inspector
from rcclab.rank.leftovers import kill, remove_leftovers
from rcclab.rank.node_watch import NodeWatch
from rcclab.rank.output import Pump, unwritable
from rcclab.rank.probes import Probes
from rcclab.rank.ras import RasClient
from rcclab.rank.survivors import record_survivors
from rcclab.rank.task import rank_task
from rcclab.rank.watcher import Watcher
from rcclab.rank.workload import WorkloadProcess
from rcclab.runtimes import runtime_named
from rcclab.runtimes.base import Image
from rcclab.runtimes.pins import prepare_pinned
from rcclab_analysis.errors import RcclabError
from rcclab_analysis.results.files import check_folder_is_same, read_record, write_record
from rcclab_analysis.results.layout import Folder, RunFolder
from rcclab_analysis.wording import some


def send(event: Event) -> None:
    """Send an event to the driver, if it is still listening. One short write is atomic, so threads need no lock."""
    if isinstance(event, Remark | Trouble):
        event = msgspec.structs.replace(event, text=secrets.storable(event.text)[:TEXT_LIMIT])
    with suppress(OSError):
        os.write(sys.stdout.fileno(), msgspec.json.encode(event) + b"\n")


def serve(folder: RunFolder, rank: int) -> None:
    """Run one rank's agent until the driver's input ends."""
    node = own_node(os.environ)
    send(protocol.Hello(rank, node, socket.gethostname(), os.environ.get("SLURM_STEP_ID")))
    if assignment := read_record(folder.assignment, Assignment):
        secrets.declare(assignment.secrets)
        Agent(folder, assignment, rank, node).run()
    else:
        text = f"cannot see {folder.path}. Put `--out` on a file system that all nodes share"
        send(Trouble(rank, "unknown", text, recurs=True))
    send(protocol.Done(rank))


class Agent:
    def __init__(self, folder: RunFolder, assignment: Assignment, rank: int, node: str) -> None:
        self._folder, self._assignment, self._rank, self._node = folder, assignment, rank, node
        self._runtime = runtime_named(assignment.runtime)
        self._owner = owner_name() or ""
        self._inbox: queue.SimpleQueue[Command | None] = queue.SimpleQueue()  # None means "shut down".
        self._image = Image()
        self._scratch: Path | None = None
        self._workload: WorkloadProcess | None = None
        self._watcher: Watcher | None = None
        self._inspector: Inspector | None = None
        self._exited = threading.Event()
        self._shutting_down = self._terminated = False
        self._results = Folder(folder.path.parents[2])
        self._node_watch = NodeWatch(assignment, rank, send)

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        for work in (self._send_heartbeats, self._read_commands, self._prepare):
            self._in_background(work)
        try:
            while command := self._inbox.get():
                self._handle(command)
        finally:
            self._shut_down()

    def _in_background(self, work: Callable[[], None]) -> None:
        def reported() -> None:
            try:
                work()
            except Exception as error:  # A thread that died in silence would leave the driver waiting.
                send(Trouble(self._rank, "unknown", f"the agent failed: {error!r}"))
                raise

        threading.Thread(target=reported, daemon=True).start()

    def _on_signal(self, *_: object) -> None:
        self._terminated = True
        send(protocol.Terminated(self._rank))
        self._inbox.put(None)

    def _send_heartbeats(self) -> None:
        while True:
            time.sleep(protocol.BEAT_SECONDS)
            send(protocol.Beat(self._rank))

    def _read_commands(self) -> None:
        with suppress(OSError):
            for line in sys.stdin.buffer:
                self._inbox.put(msgspec.json.decode(line, type=Command))
        self._inbox.put(None)

    def _prepare(self) -> None:
        assignment, cause = self._assignment, "container-error"
        try:
            self._image, note = prepare_pinned(
                self._runtime, assignment, os.environ, self._results, may_pin=self._rank == 0
            )
            if note:
                send(Remark(self._rank, note))
            if assignment.remove_leftovers:
                self._remove_leftovers()
            cause = "unknown"
            if trouble := self._node_watch.wait_until_free(self._results):
                send(trouble)
                return
            port = network.coordinator_port(assignment.program.env) if self._rank == 0 else None
            interface = assignment.site.interface if self._rank == 0 and assignment.nodes > 1 else None
            address = network.interface_address(interface) if interface else None
        except (RcclabError, OSError) as error:
            send(Trouble(self._rank, cause, str(error)))
        else:
            send(protocol.Ready(self._rank, self._image.id, port, address))

    def _remove_leftovers(self) -> None:
        for note in remove_leftovers(self._assignment.runtime):
            send(Remark(self._rank, note))
        for folder in scratch.dead_scratches(self._assignment.site.scratch):
            with suppress(RcclabError, OSError):
                script_containers.remove_labelled(folder, scratch.owner_of(folder))
                self._reclaim(folder)
            scratch.remove_scratch(folder)

    def _handle(self, command: Command) -> None:
        if isinstance(command, protocol.Start):
            self._start(command)
        elif isinstance(command, protocol.Inspect):
            self._in_background(lambda: self._inspect(command))
        elif isinstance(command, protocol.Finish):
            self._in_background(self._finish_probes)
        elif self._watcher:
            self._watcher.training_began()
            self._node_watch.steps_began()

    def _finish_probes(self) -> None:
        self._node_watch.steps_ended()
        if self._watcher:
            self._watcher.probes.ask("finish", seconds=protocol.FINISH_SECONDS)
        send(protocol.Finished(self._rank))

    def _start(self, command: protocol.Start) -> None:
        assignment, log = self._assignment, self._folder.log(self._rank)
        try:
            self._scratch = scratch.make_scratch(assignment.site.scratch, self._owner)
            probes = Probes.install(self._scratch, assignment)
            pump = Pump(assignment, self._rank, log, self._on_output, probes.new_step_lines)
        except OSError as error:
            send(unwritable(self._rank, Path(error.filename or log), error))
            return
        task = rank_task(
            assignment,
            self._runtime,
            rank=self._rank,
            coordinator=(command.address, str(command.port)),
            image=self._image,
            owner=self._owner,
            scratch=str(self._scratch),
        )
        ras = RasClient(task.env)
        task = msgspec.structs.replace(task, env=task.env | ras.env)
        try:
            task = task if RUNTIMES[assignment.runtime].has_container else script_containers.with_wrappers(task)
            self._workload = workload = WorkloadProcess(assignment.runtime, task, pump.write_end)
        except OSError as error:
            text = f"cannot start the workload: {error.filename}: {error.strerror}. Check its `command` and `workdir`"
            send(Trouble(self._rank, "unknown", text, recurs=True))
            return
        except RcclabError as error:
            send(Trouble(self._rank, "unknown", str(error), recurs=True))
            return
        for note in workload.notes:
            send(Remark(self._rank, note))
        self._watcher = Watcher(self._rank, assignment, workload, probes, log, task.variables, send)
        self._inspector = Inspector(self._rank, self._node, self._folder, workload, probes, ras, pump.joins)
        pump.start()
        self._in_background(lambda: self._await_exit(workload, pump))
        self._in_background(lambda: self._node_watch.watch(workload))

    def _on_output(self, event: Event) -> None:
        send(event)
        self._node_watch.notice(event)
        if self._watcher:
            self._watcher.notice(event)

    def _await_exit(self, workload: WorkloadProcess, pump: Pump) -> None:
        code = workload.wait()
        pump.drain()  # So that the last step reaches the driver before the exit does.
        self._node_watch.steps_ended()
        if code and self._scratch and not self._shutting_down and scratch.is_full(self._scratch):
            send(Trouble(self._rank, "disk-full", f"it failed, and the disk of {self._scratch.parents[1]} is full"))
        send(protocol.Exit(self._rank, code, not self._shutting_down and workload.ran_out_of_memory()))
        self._exited.set()

    def _inspect(self, command: protocol.Inspect) -> None:
        if self._watcher and self._inspector:
            if command.save:
                send(self._watcher.sample())
            try:
                self._inspector.answer(command, send)
            except Exception as error:  # A look at a run must not end it.
                send(Remark(self._rank, f"its stacks could not be read: {error!r}"))
        send(protocol.EvidencePart(self._rank, command.number))

    def _shut_down(self) -> None:
        self._shutting_down = True
        if self._workload and self._watcher:
            self._watcher.stop()
            self._end(self._workload)
            self._exited.wait(10)
            with suppress(OSError):
                write_record(self._folder.probe(self._rank), self._watcher.finish())
        else:
            kill(family(os.getpid())[1:])  # A command may still be loading the image.
        if self._scratch:
            self._keep_output(self._scratch)

    def _end(self, workload: WorkloadProcess) -> None:
        self._node_watch.stop()
        if survivors := workload.end():
            send(Remark(self._rank, f"could not end {some([survivor.description for survivor in survivors])}"))
            with suppress(OSError):
                record_survivors(self._results, self._owner, survivors)
        with suppress(RcclabError):
            self._node_watch.shared_memory.free(partial(self._runtime.reclaim, self._image))

    def _keep_output(self, folder: Path) -> None:
        limit, profiled = self._assignment.site.max_output, self._assignment.program.profile is not None
        note = None
        try:
            with suppress(RcclabError):  # Each file that then cannot be read is listed.
                self._reclaim(folder)
            check_folder_is_same()
            if any(entry.name != scratch.UNKEPT for entry in folder.iterdir()):
                from rcclab.rank.copy_back import CopyBack  # Most runs leave nothing, and end sooner without it.

                copier = CopyBack(folder, self._folder, self._rank, lambda: self._terminated)
                note = copier.copy(limit, profiled=profiled)
        except OSError as error:
            note = f"its scratch folder was not copied: {error}"
        if note:
            send(Remark(self._rank, note))
        scratch.remove_scratch(folder)

    def _reclaim(self, folder: Path) -> None:
        if not scratch.unlock(folder):
            self._runtime.reclaim(self._image, folder)
            scratch.unlock(folder)
