"""Whether the ranks trained together, and over the transport that the cluster is meant to use."""

from collections.abc import Iterator

from rcclab.proof.observations import Finding, RunObservations
from rcclab_analysis.wording import counted

_ALONE_ADVICE = (
    "The workload must join its peers through JAX_COORDINATOR_ADDRESS (or MASTER_ADDR and MASTER_PORT), NNODES and "
    "NODE_RANK, and use every GPU of its node."
)


def findings(case: RunObservations) -> Iterator[Finding]:
    if case.cell.nodes > 1 or case.spec.gpu_ranks:
        yield _peers(case)
    if case.cell.nodes > 1 and case.launch.site.rdma:
        yield _transport(case)


def _peers(case: RunObservations) -> Finding:
    nodes, expected = case.cell.nodes, case.spec.gpu_ranks
    for witness in case.witnesses:
        processes = witness.facts.jax_processes
        if processes is not None and processes < nodes:
            detail = f"{witness.name} trained in a world of size {processes}, not across {nodes} nodes"
            return Finding("peers", "failed", detail, rank=witness.rank, advice=_ALONE_ADVICE)
    facts = [witness.facts for witness in case.witnesses]
    joined = any(fact.jax_processes for fact in facts)
    # JAX's own list comes first: a mesh's largest communicator can be smaller than its world.
    size = max(fact.jax_devices or 0 for fact in facts) or (0 if joined else max(fact.nranks or 0 for fact in facts))
    if size and expected and size != expected:
        detail = f"the run had {counted(size, 'rank')}, not {expected}"
        return Finding("peers", "failed", detail, advice=_ALONE_ADVICE)
    on_one_node = size <= case.launch.site.gpus and not joined and not any(fact.transport for fact in facts)
    if size and nodes > 1 and (size < nodes or on_one_node):
        detail = f"the run had {counted(size, 'rank')} in one world, which does not span its {nodes} nodes"
        return Finding("peers", "failed", detail, advice=_ALONE_ADVICE)
    if joined or (size and (expected or size > case.launch.site.gpus > 0)):
        return Finding("peers", "proved", f"{counted(size or nodes, 'rank')} formed one world")
    return Finding("peers", "unchecked", "the logs do not show that the ranks formed one world")


def _transport(case: RunObservations) -> Finding:
    on_sockets = [witness for witness in case.witnesses if witness.facts.transport == "socket"]
    if on_sockets and _asks_for_sockets(case):
        return Finding("transport", "proved", "sockets, as the sweep asks")
    if on_sockets:
        detail = f"{on_sockets[0].name} used sockets, and this cluster is meant to use RDMA"
        return Finding("transport", "failed", detail, "socket-fallback", on_sockets[0].rank)
    if silent := next((witness for witness in case.witnesses if witness.facts.transport is None), None):
        detail = f"{silent.name} named no transport; set NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,NET"
        return Finding("transport", "unchecked", detail)
    used = sorted({witness.facts.transport or "" for witness in case.witnesses})
    return Finding("transport", "proved", f"every rank used {' or '.join(used)}")


def _asks_for_sockets(case: RunObservations) -> bool:
    """Only a setting that the sweep varies counts: the same one in every arm is how sockets slip in unseen."""
    env = {name: case.program.env.get(name, "") for name in case.program.varied}
    return env.get("NCCL_IB_DISABLE") == "1" or env.get("NCCL_NET", "").lower() == "socket"
