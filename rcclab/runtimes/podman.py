"""Podman. It takes Docker's command line, but has no daemon, and gives an ordinary user no extra rights."""

import os
import resource
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from rcclab.launch import Container
from rcclab.protocol import Assignment
from rcclab.runtimes.base import Image
from rcclab.runtimes.docker import Docker


class Podman(Docker):
    engine = "podman"

    def __init__(self, *, rootless: bool) -> None:
        self._rootless, self.leaves_job = rootless, not rootless
        self.engine_options = (
            "--pids-limit=-1",  # Its default of 2048 counts threads too.
            "--stop-timeout=0",  # Or `rm --force` waits 10 s for a workload that catches TERM.
            *(["--cgroup-manager=cgroupfs"] if rootless else []),  # systemd would move it out of the job.
        )

    def caveats(self, container: Container) -> list[str]:
        if not (self._rootless and (container.privileged or container.capabilities or container.groups)):
            return []
        return [
            "rootless podman gives no rights beyond your own: container.privileged and capabilities count only inside "
            "its user namespace, and your own groups stand for container.groups"
        ]

    def prepare(self, assignment: Assignment, host_env: Mapping[str, str]) -> Image:
        names = ("nofile", "nproc", *assignment.container.ulimits)
        hard = {name: resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))[1] for name in names}
        finite = {name: limit for name, limit in hard.items() if limit != resource.RLIM_INFINITY}
        # Podman lowers its own limit to this as it starts, and may lack the right to raise it again.
        most = int(Path("/proc/sys/kernel/pid_max").read_text())
        finite["nproc"] = min(finite.get("nproc", most), most)
        return replace(super().prepare(assignment, host_env), hard_limits=finite)

    def _ulimits(self, wanted: Mapping[str, int], image: Image) -> list[str]:
        """Podman refuses to start above a hard limit, and its own defaults can exceed one. The agent notes each cap."""
        capped = {name: hard for name, hard in image.hard_limits.items() if not 0 <= wanted.get(name, -1) <= hard}
        return super()._ulimits({**wanted, **capped}, image)

    def _nvidia(self, numbers: Sequence[str]) -> list[str]:
        return [f"--device=nvidia.com/gpu={number}" for number in numbers or ["all"]]  # Podman 4 ignores `--gpus`.

    def _groups(self, container: Container) -> Sequence[str]:
        # A group that is added inside a user namespace opens no device of the host.
        return ["keep-groups"] if self._rootless and container.groups else container.groups

    def _user_inside(self) -> str:
        return "0:0" if self._rootless else super()._user_inside()


RUNTIME = Podman(rootless=os.getuid() != 0)
