"""Whether the library read a variable of its own. One that only reached the trainer may have done nothing."""

from collections.abc import Iterator

from rcclab.launch import is_library_variable
from rcclab.proof.names import nearest
from rcclab.proof.observations import RankObservation, RunObservations
from rcclab_analysis.verdict.libraries import claim

_READ_IN_SILENCE = (
    *("NCCL_DEBUG", "NCCL_DEBUG_SUBSYS", "NCCL_DEBUG_FILE", "NCCL_CONF_FILE", "NCCL_RAS_ADDR", "NCCL_SOCKET_MAGIC"),
    *("NCCL_NET", "NCCL_NET_PLUGIN", "NCCL_TUNER_PLUGIN", "NCCL_NET_MERGE_LEVEL", "NCCL_SYM_KERNEL", "NCCL_CTA_POLICY"),
    *("NCCL_PROXY_CPUSET", "NCCL_PROXY_PROFILE", "NCCL_RINGS", "NCCL_RINGS_REMAP", "RCCL_TREES", "RCCL_ROCR_PATH"),
)
"""Some versions log no line for these."""


def unknown_setting(run: RunObservations, name: str) -> str | None:
    """Say that nothing knows the name. Where the arms have different libraries, another arm's may know it."""
    if name not in _set_variables(run) or any(name in rank.trainer.setting_names.others for rank in run.ranks):
        return None
    if _logged(run, name) or "setting-unknown" in run.plan.allow or len(set(map(claim, run.plan.arms))) > 1:
        return None
    meant = _meant_by(run, name)
    return meant and f"the library has no setting {name}. The nearest is {meant}"


def unread_settings(run: RunObservations) -> dict[str, str]:
    """Return each varied variable of the library that the arm sets in vain, as far as can be seen, and why."""
    return {name: why for name in _set_variables(run) if (why := _why_unread(run, name))}


def _set_variables(run: RunObservations) -> Iterator[str]:
    """The library takes an empty variable for one that is not set."""
    return (name for name in run.program.varied if is_library_variable(name) and run.program.env.get(name))


def _logged(run: RunObservations, name: str) -> bool:
    return any(name in rank.facts.settings or name in rank.facts.read for rank in run.ranks)


def _meant_by(run: RunObservations, name: str) -> str | None:
    """Return the library's nearest name, if its names could be read and this is not one of them."""
    known = {one for rank in run.ranks for one in rank.trainer.setting_names.library}
    return None if name in known else nearest(name, known)


def _why_unread(run: RunObservations, name: str) -> str | None:
    ranks, value = run.ranks, run.program.env[name]
    if any(name in rank.facts.rejected for rank in ranks):
        return f"the library's log says that it did not take the value {value}. Give one that it takes"
    is_for_rdma = name.startswith(("NCCL_IB_", "RCCL_IB_")) and name != "NCCL_IB_DISABLE"
    if is_for_rdma and any(rank.facts.transport == "socket" for rank in ranks):
        return "it is a setting of RDMA, and the run went over sockets. `rcclab diagnose` on its logs says why"
    if _logged(run, name) or any(_is_the_programs_own(rank, name) for rank in ranks):
        return None
    if meant := _meant_by(run, name):
        return f"the library has no such setting. The nearest is {meant}"
    in_use = any(rank.trainer.libraries or rank.facts.banner_version for rank in ranks)
    if in_use and (name in _READ_IN_SILENCE or (name == "NCCL_P2P_DISABLE" and value != "1")):
        return None
    if any(rank.facts.settings or rank.facts.banner_version for rank in ranks):
        where = "on one node" if run.cell.nodes == 1 else "over this network"
        return f"the library never read it, so it plays no part in this workload {where}. Compare it where it does"
    if in_use:
        return "the library logged nothing. Let rcclab's NCCL_DEBUG reach the trainer, and leave NCCL_DEBUG_FILE unset"
    return "the trainer was not seen to use the library. Check that it does, and that `library_name` names it"


def _is_the_programs_own(rank: RankObservation, name: str) -> bool:
    """A script may only pass the variable on, so it is the program's own only where no library could be its reader."""
    names, facts = rank.trainer.setting_names, rank.facts
    has_library = rank.trainer.libraries or facts.banner_version or facts.settings
    return name in names.others and bool(names.library or not has_library)
