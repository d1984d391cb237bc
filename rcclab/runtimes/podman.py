"""Podman. It takes Docker's command line, but has no daemon, and for an ordinary user no more rights than they have."""

import os
from collections.abc import Sequence

from rcclab.launch import Container
from rcclab.runtimes.docker import Docker


class Podman(Docker):
    engine = "podman"
    inherits_limits = True

    def __init__(self, *, rootless: bool) -> None:
        self._rootless, self.leaves_job = rootless, not rootless
        self.engine_options = (
            "--ulimit=host",  # Asked for more than the job's hard limit, it would start nothing.
            "--pids-limit=-1",  # Its own 2048 counts threads.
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

    def _nvidia(self, numbers: Sequence[str]) -> list[str]:
        return [f"--device=nvidia.com/gpu={number}" for number in numbers or ["all"]]  # Podman 4 ignores `--gpus`.

    def _groups(self, container: Container) -> Sequence[str]:
        # A group that is added inside a user namespace opens no device of the host.
        return ["keep-groups"] if self._rootless and container.groups else container.groups

    def _user_inside(self) -> str:
        return "0:0" if self._rootless else super()._user_inside()


RUNTIME = Podman(rootless=os.getuid() != 0)
