"""A node's GPUs and who holds them: AMD's from the kernel's files, NVIDIA's from nvidia-smi."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from rcclab.host.commands import output
from rcclab.host.kernel_files import read_number, read_text
from rcclab_analysis.wording import some

_IDLE_BYTES = 2 << 30
"""The driver's own share of an idle GPU is some hundred megabytes."""
_KFD = "sys/class/kfd/kfd"
_MPS = "nvidia-cuda-mps"
"""How the names of NVIDIA's multi-process service start. Its server stays on a GPU between clients."""


class Gpu(Struct, frozen=True):
    number: int
    id: str
    """The kernel's `gpu_id`, or NVIDIA's UUID."""
    used_bytes: int
    device: Path | None = None
    """Its folder under /sys, for an AMD GPU."""


def hardware_root() -> Path:
    """Return the folder that holds /sys and /proc. Tests name another, to make up GPUs and RDMA cards."""
    return Path(os.environ.get("RCCLAB_HARDWARE_ROOT", "/"))


def job_gpus(root: Path, vendor: str | None, granted: Sequence[str]) -> list[Gpu]:
    """Return the job's GPUs, or raise CheckError. `granted` has their numbers or UUIDs, if the job was given any."""
    gpus = _amd_gpus(root) if vendor == "amd" else _nvidia_gpus() if vendor else []
    if granted and len(gpus) > len(granted):  # Else Slurm has hidden the others already.
        uuids = tuple(name for name in granted if name.startswith("GPU-"))
        return [gpu for gpu in gpus if str(gpu.number) in granted or gpu.id.startswith(uuids)]
    return gpus


def holders(root: Path, gpus: Sequence[Gpu]) -> dict[int, list[int]]:
    """Return each process that holds some of these GPUs, with their numbers. The pids are the host's."""
    if any(gpu.device for gpu in gpus):
        # A monitor that has merely opened the driver is listed too, with no memory.
        folders = sorted((root / _KFD).glob("proc/[0-9]*"))
        pairs = [(one.name, gpu) for one in folders for gpu in gpus if read_number(one / f"vram_{gpu.id}")]
    else:
        rows = _query("--query-compute-apps=gpu_uuid,pid", 2) if gpus else []
        pairs = [(pid, gpu) for uuid, pid in rows for gpu in gpus if gpu.id == uuid]
    found: dict[int, list[int]] = {}
    for pid, gpu in pairs:
        if pid.isdecimal():
            found.setdefault(int(pid), []).append(gpu.number)
    return {pid: numbers for pid, numbers in found.items() if not _name(root, pid).startswith(_MPS)}


def in_use(root: Path, gpus: Sequence[Gpu]) -> str | None:
    """Say what is using these GPUs, or return None if they are idle."""
    held = holders(root, gpus)
    busy = [gpu for gpu in gpus if gpu.used_bytes > _IDLE_BYTES or any(gpu.number in own for own in held.values())]
    if not busy:
        return None
    users = some([process_named(root, pid) for pid in held]) or "no process that can be seen"
    return (
        f"something else is using GPU {', '.join(str(gpu.number) for gpu in busy)}: "
        f"{sum(gpu.used_bytes for gpu in busy) / 2**30:.1f} GiB, held by {users}"
    )


def process_named(root: Path, pid: int) -> str:
    return f"process {pid} ({name})" if (name := _name(root, pid)) else f"process {pid}"


def _amd_gpus(root: Path) -> list[Gpu]:
    """In ROCm's order. The kernel refuses to describe a GPU that the job's control group may not use."""
    gpus: list[Gpu] = []
    for node in sorted((root / _KFD).glob("topology/nodes/[0-9]*"), key=lambda path: int(path.name)):
        facts = dict(line.partition(" ")[::2] for line in read_text(node / "properties").splitlines())
        if facts.get("simd_count", "0") != "0":  # A CPU is a node too.
            device = root / f"sys/class/drm/renderD{facts.get('drm_render_minor')}/device"
            used = read_number(device / "mem_info_vram_used") or 0
            gpus.append(Gpu(len(gpus), str(read_number(node / "gpu_id")), used, device))
    return gpus


def _nvidia_gpus() -> list[Gpu]:
    return [
        Gpu(int(number), uuid, int(mebibytes) << 20 if mebibytes.isdecimal() else 0)  # It may be `[N/A]`.
        for number, uuid, mebibytes in _query("--query-gpu=index,uuid,memory.used", 3)
        if number.isdecimal()
    ]


def _query(option: str, width: int) -> list[list[str]]:
    printed = output(["nvidia-smi", option, "--format=csv,noheader,nounits"], timeout=20)
    return [row for row in csv.reader(printed.splitlines(), skipinitialspace=True) if len(row) == width]


def _name(root: Path, pid: int) -> str:
    return read_text(root / f"proc/{pid}/comm").strip()
