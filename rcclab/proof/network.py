"""Whether the ranks trained together, and over the transport that the cluster is meant to use."""

from collections.abc import Iterator

from rcclab.proof.observations import ProofResult, RunObservations
from rcclab_analysis.logs.facts import LIBFABRIC
from rcclab_analysis.wording import counted

_ALONE_ADVICE = (
    "The workload must join its peers through JAX_COORDINATOR_ADDRESS (or MASTER_ADDR and MASTER_PORT), NNODES and "
    "NODE_RANK, and use every GPU of its node."
)
_TORCH_ADVICE = (
    "PyTorch joins its peers through torchrun's variables. Set `kind: torchrun` in the workload, and give the script "
    "without `python`. A launcher of your own must pass on NNODES, NODE_RANK, MASTER_ADDR and MASTER_PORT."
)
_TORCHRUN_ADVICE = (
    "The script must call torch.distributed.init_process_group, or give Lightning's Trainer its num_nodes. Remove any "
    "--standalone or --nnodes from the workload's `args`, and start one process for each GPU."
)
_JAX_ADVICE = (
    "The script must call jax.distributed.initialize with JAX_COORDINATOR_ADDRESS, NNODES and NODE_RANK, before it "
    "uses a device."
)


def findings(run: RunObservations) -> Iterator[ProofResult]:
    if run.cell.nodes > 1 or run.spec.gpu_ranks:
        yield _with_probes(run, _world_by_logs(run))
    if run.cell.nodes > 1 and run.launch.site.rdma:
        yield _transport(run)


def _with_probes(run: RunObservations, by_logs: ProofResult) -> ProofResult:
    """Add what the trainers say of their world to what the library logged."""
    nodes, expected, seen = run.cell.nodes, run.spec.gpu_ranks, set[int]()
    for rank in run.ranks:
        processes = [one for one in rank.trainer.processes if one.name]
        worlds = [one.world for one in processes if one.world]
        # A script may call the library itself, or through a package that the probe does not know.
        joined_otherwise = by_logs.outcome == "proved" or any(one.may_join_otherwise for one in processes)
        if joined_otherwise or not (worlds or any(one.role == "optimizer" for one in processes)):
            return by_logs
        size, is_jax = min((world.size for world in worlds), default=1), any(one.framework == "jax" for one in worlds)
        if size < max(nodes, 0 if is_jax else expected or 0) or seen & {world.rank for world in worlds}:
            wanted = f"one of {expected} ranks" if expected and not is_jax else f"one across {nodes} nodes"
            detail = f"{rank.name} trained in a world of size {size}, not in {wanted}"
            advice = (
                _JAX_ADVICE if is_jax else _TORCHRUN_ADVICE if "PET_NNODES" in run.program.aliases else _TORCH_ADVICE
            )
            return ProofResult("peers", "failed", detail, "ranks-alone", rank.rank, advice)
        seen |= {world.rank for world in worlds}
    if by_logs.outcome == "unchecked" and len(seen) == size:
        return ProofResult("peers", "proved", f"{counted(size, 'rank')} formed one world")
    return by_logs


def _world_by_logs(run: RunObservations) -> ProofResult:
    nodes, expected = run.cell.nodes, run.spec.gpu_ranks
    for rank in run.ranks:
        processes = rank.facts.jax_processes
        if processes is not None and processes < nodes:
            detail = f"{rank.name} trained in a world of size {processes}, not across {nodes} nodes"
            return ProofResult("peers", "failed", detail, "ranks-alone", rank.rank, _ALONE_ADVICE)
    facts = [rank.facts for rank in run.ranks]
    joined = any(fact.jax_processes for fact in facts)
    # JAX's own list comes first: a mesh's largest communicator can be smaller than its world.
    size = max(fact.jax_devices or 0 for fact in facts) or (0 if joined else max(fact.nranks or 0 for fact in facts))
    if not (joined or any(fact.jax_devices for fact in facts)) and (mesh := _mesh(run, size)):
        return mesh
    if size and expected and size != expected:
        detail = f"the run had {counted(size, 'rank')}, not {expected}"
        return ProofResult("peers", "failed", detail, "ranks-alone", advice=_ALONE_ADVICE)
    on_one_node = size <= run.launch.site.gpus and not joined and not any(fact.transport for fact in facts)
    if size and nodes > 1 and (size < nodes or on_one_node):
        detail = f"the run had {counted(size, 'rank')} in one world, which does not span its {nodes} nodes"
        return ProofResult("peers", "failed", detail, "ranks-alone", advice=_ALONE_ADVICE)
    if joined or (size and (expected or size > run.launch.site.gpus > 0)):
        return ProofResult("peers", "proved", f"{counted(size or nodes, 'rank')} formed one world")
    return ProofResult("peers", "unchecked", "the logs do not show that the ranks formed one world")


def _mesh(run: RunObservations, largest: int) -> ProofResult | None:
    """Judge a run whose communicators are all smaller than its world, as those of a device mesh or a pipeline are."""
    nodes, gpus, expected = run.cell.nodes, run.launch.site.gpus, run.spec.gpu_ranks
    shapes = {shape for rank in run.ranks for shape in rank.facts.communicators if shape.ranks > 1}
    if largest >= (expected or max(nodes, gpus + 1)):
        return None
    fills_a_node = any(shape.nodes == 1 and shape.ranks == gpus for shape in shapes)
    if nodes > 1 and any(shape.nodes == nodes for shape in shapes) and (fills_a_node or not expected):
        return ProofResult("peers", "proved", f"a communicator joined all {nodes} nodes")
    crosses = any((shape.nodes or 1) > 1 for shape in shapes) or any(rank.facts.transport for rank in run.ranks)
    sizes = sorted({shape.ranks for shape in shapes})
    several = len(sizes) > 1 or len({shape for shape in shapes if shape.nodes}) > 1
    if several and (crosses or nodes == 1) and not any((expected or 0) % size for size in sizes):
        detail = f"its communicators, of {' and '.join(map(str, sizes))} ranks, are each only a part of the world"
        return ProofResult("peers", "unchecked", detail)
    return None


def _transport(run: RunObservations) -> ProofResult:
    on_sockets = [rank for rank in run.ranks if rank.facts.transport == "socket"]
    if on_sockets and _asks_for_sockets(run):
        return ProofResult("transport", "proved", "sockets, as the sweep asks")
    if on_sockets:
        detail = f"{on_sockets[0].name} used sockets, and this cluster is meant to use RDMA"
        return ProofResult("transport", "failed", detail, "socket-fallback", on_sockets[0].rank)
    if silent := next((rank for rank in run.ranks if rank.facts.transport is None), None):
        detail = f"{silent.name} named no transport; set NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,NET"
        return ProofResult("transport", "unchecked", detail)
    if unsure := next((rank for rank in run.ranks if LIBFABRIC.search(rank.facts.transport or "")), None):
        return ProofResult("transport", "unchecked", f"{unsure.name} used libfabric, and named no RDMA provider")
    used = sorted({rank.facts.transport or "" for rank in run.ranks})
    return ProofResult("transport", "proved", f"every rank used {' or '.join(used)}")


def _asks_for_sockets(run: RunObservations) -> bool:
    """Only a setting that the sweep varies counts. One that every arm shares is usually a mistake in the profile."""
    env = {name: run.program.env.get(name, "") for name in run.program.varied}
    return env.get("NCCL_IB_DISABLE") == "1" or env.get("NCCL_NET", "").lower() == "socket"
