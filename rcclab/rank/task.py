"""One rank's command and variables. This is pure: the dry run prints it."""

import ipaddress
from pathlib import PurePath
from string import Template

from msgspec.structs import replace

from rcclab.launch import Mount
from rcclab.probe.install import PROBE_FOLDER
from rcclab.protocol import Assignment
from rcclab.runtimes.base import Image, Runtime, Task


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def rank_task(
    assignment: Assignment,
    runtime: Runtime,
    *,
    rank: int,
    coordinator: tuple[str, str],
    image: Image,
    owner: str,
    scratch: str,
) -> Task:
    """Return what `rank` runs, given the coordinator's address and port."""
    program = assignment.program
    known = _rank_variables(rank, assignment.nodes, *coordinator) | {"RCCLAB_SCRATCH": runtime.scratch_inside(scratch)}

    def expanded(text: str) -> str:
        return Template(text).safe_substitute(known) if text in program.expanded else text

    env = {alias: known[name] for alias, name in program.aliases.items()}
    env |= {name: expanded(value) for name, value in program.env.items()} | known
    tails = {name: expanded(tail) for name, tail in program.append.items()}
    heads = dict(program.prepend)
    if assignment.needs_probe:
        heads["PYTHONPATH"] = _joined(f"{known['RCCLAB_SCRATCH']}/{PROBE_FOLDER}", heads.get("PYTHONPATH"))
    if assignment.build and assignment.build.library and not assignment.build.image:
        library = PurePath(assignment.build.library)
        image = replace(image, mounts=(*image.mounts, _library_mount(library)))
        heads |= {name: _joined(head, heads.get(name)) for name, head in _preload(library).items()}
    for name in tails | heads:
        if name in env or not runtime.appends_inside:  # Its value is known here. The others are joined inside.
            env[name] = _joined(heads.pop(name, None), env.get(name, image.env.get(name)), tails.pop(name, None))
    return Task(
        owner=owner,
        argv=tuple(map(expanded, program.argv)),
        variables=known,
        env=env,
        append=tails,
        prepend=heads,
        secrets=assignment.secrets,
        workdir=program.workdir,
        image=image,
        container=assignment.container,
        scratch=scratch,
        mpi=assignment.mpi is not None,
        gpu_vendor=assignment.site.gpu_vendor,
    )


def _rank_variables(rank: int, nodes: int, address: str, port: str) -> dict[str, str]:
    endpoint = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
    variables = {
        "JAX_COORDINATOR_IP": address,
        "JAX_COORDINATOR_PORT": port,
        "JAX_COORDINATOR_ADDRESS": endpoint,
        "MASTER_ADDR": address,
        "MASTER_PORT": port,
        "NNODES": str(nodes),
        "NODE_RANK": str(rank),
    }
    if is_loopback(address):
        variables["JAX_COORDINATOR_BIND_ADDRESS"] = endpoint  # Or JAX listens on every interface.
    return variables


def _preload(library: PurePath) -> dict[str, str]:
    # LD_PRELOAD splits at spaces and has no quoting, so it gets the bare name, and the search path gets the folder.
    return {"LD_LIBRARY_PATH": str(library.parent), "LD_PRELOAD": library.name if " " in str(library) else str(library)}


def _library_mount(library: PurePath) -> Mount:
    """A copied library lies as deep in `lib` folders as its kernels and tables need, so mount what holds those."""
    folder = str(next(parent for parent in library.parents if parent.name != "lib"))
    return Mount(source=folder, target=folder, read_only=True)


def _joined(*parts: str | None) -> str:
    return ":".join(part for part in parts if part)  # An empty part would mean "the current folder".
