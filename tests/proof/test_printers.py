"""Finding the trainer where processes have GPUs open, which no test can really give them."""

from rcclab.proof.printers import Process, Traffic, printers
from rcclab.proof.probes import Role


def process(pid, parent, name, written=0, **keys):
    keys = {"outputs": frozenset({"pipe:[1]"}), "whole": Traffic(0, written)} | keys
    return Process(id=pid, parent=parent, name=name, role=Role(name, parent), **keys)


def found(*processes):
    return [(one.process.name, one.relays) for one in printers(processes, {}, 1.0)]


def test_a_process_with_a_gpu_beats_a_monitor_that_prints_too():
    trainer = process(2, 1, "trainer", 50, has_gpu=True, connected=True)
    assert found(process(1, 0, "sh"), trainer, process(3, 1, "monitor", 50)) == [("trainer", False)]


def test_a_driver_that_prints_for_its_workers_stands_back():
    assert found(process(1, 0, "driver", 50), process(2, 1, "worker", has_gpu=True)) == [("worker", False)]


def test_a_preflight_with_a_gpu_does_not_stand_in_for_a_container():
    processes = process(1, 0, "sh"), process(2, 1, "preflight", has_gpu=True), process(3, 1, "docker", 50)
    assert found(*processes) == [("docker", True)]


def test_a_monitor_with_a_gpu_does_not_stand_in_for_a_container():
    processes = process(1, 0, "sh"), process(2, 1, "monitor", 50, has_gpu=True), process(3, 1, "docker", 50)
    assert ("docker", True) in found(*processes)


def test_a_program_that_starts_a_command_for_each_step_passes_it_on_unless_it_is_a_shell():
    for is_shell, reaped, relays in [(False, 9, True), (False, 0, False), (True, 9, False)]:
        now = process(1, 0, "loop", 50, main_thread=Traffic(0, 50), children_faults=reaped, is_shell=is_shell)
        assert [one.relays for one in printers([now], {1: process(1, 0, "loop")}, 1.0)] == [relays]
