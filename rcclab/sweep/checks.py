"""Check for settings that would spoil a sweep without causing an error. `allow` turns a check off by name."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from rcclab.launch import ENGINES
from rcclab.sweep import values
from rcclab.sweep.env import Env
from rcclab.sweep.primus_configs import product_of
from rcclab.sweep.resolve import ResolvedCell, Shared
from rcclab.sweep.tree import Node, merge
from rcclab.workloads.models import is_fp8_mixture
from rcclab.workloads.xla import AUTOTUNE_FLAG, TUNED_FLAGS
from rcclab_analysis.errors import InputError
from rcclab_analysis.wording import some

PLACEHOLDER = re.compile(r"<FILL[A-Za-z0-9_]*")
TOKEN_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|(API|ACCESS|SECRET)_?KEY)$", re.IGNORECASE)

_STEP_COUNT = re.compile(r"(M_|PRIMUS_)?((MAX|NUM|TOTAL)_)?(TRAIN(ING)?_)?(STEPS|ITERS|ITERATIONS)")
_CACHES = ("JAX_COMPILATION_CACHE_DIR", "M_JAX_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_LOW_NOFILE = 65536


class Finding(NamedTuple):
    node: Node
    message: str
    fatal: bool = True


def _values_of(cell: ResolvedCell, name: str) -> Iterator[tuple[Node, str]]:
    """Yield a variable's value in each arm that has it, and where it was set."""
    return ((env[name].node, env[name].shown) for env in cell.envs if name in env)


def _under_primus(cell: ResolvedCell) -> bool:
    return any("primus-cli" in word for word in cell.command.argv)


def _autotune(cell: ResolvedCell, env: Env) -> tuple[Node, str | None]:
    """Return where an arm's autotune level is decided, and the level. None means XLA's default, which is 4."""
    name = "XLA_GPU_AUTOTUNE_LEVEL" if _under_primus(cell) else "XLA_FLAGS"
    if name not in env:
        return cell.node, None
    levels = [env[name].shown] if _under_primus(cell) else re.findall(rf"{AUTOTUNE_FLAG}=(\d+)", env[name].shown)
    return env[name].node, levels[-1] if levels else None


def _secret_in_env(cell: ResolvedCell, shared: Shared) -> Iterator[Finding]:
    fix = "would be saved with the results. Remove it, export it before you submit, and name it under secrets."
    layers = (shared.profile_env, shared.sweep_env, *cell.envs)  # A value that is overridden is still in the file.
    for name, variable in (item for env in layers for item in env.items()):
        if variable.value and (TOKEN_NAME.search(name) or re.fullmatch(r"hf_[A-Za-z0-9]{30,}", variable.value)):
            yield Finding(variable.node, f"this looks like a secret, and {fix}")
    for node, words in ((cell.node, cell.command.argv), (shared.root["container"], shared.container.args)):
        for name, _, value in (word.removeprefix("--env=").partition("=") for word in words):
            if value and re.fullmatch(r"[\w.-]+", name) and TOKEN_NAME.search(name):
                yield Finding(node, f"{name} looks like a secret, and {fix}")


def _autotune_name(cell: ResolvedCell, shared: Shared) -> Iterator[Finding]:
    if _under_primus(cell):
        for node, _ in _values_of(cell, "XLA_AUTOTUNE_LEVEL"):
            yield Finding(node, "Primus no longer reads this name. Rename it to XLA_GPU_AUTOTUNE_LEVEL.")
    elif cell.workload.kind == "maxtext":
        for node, level in (*_values_of(cell, "XLA_AUTOTUNE_LEVEL"), *_values_of(cell, "XLA_GPU_AUTOTUNE_LEVEL")):
            yield Finding(node, f"plain MaxText does not read this. Put {AUTOTUNE_FLAG}={level} in XLA_FLAGS.")


def _autotune_stall(cell: ResolvedCell, shared: Shared) -> Iterator[Finding]:
    if cell.command.framework == "maxtext" and shared.site.gpu_vendor == "amd" and (cell.target.gpu_ranks or 0) >= 24:
        fix = "Use fewer nodes" if is_fp8_mixture(cell.command.model, cell.command.precision) else "Set the level to 0"
        for node, level in (_autotune(cell, env) for env in cell.envs):
            if level != "0":
                problem = f"autotune level {level or 4} can compile for hours on 24 GPUs or more."
                yield Finding(node, f"{problem} {fix}, or raise watchdog.startup and time.", fatal=False)


def _fp8_moe(cell: ResolvedCell, shared: Shared) -> Iterator[Finding]:
    if cell.command.framework == "maxtext" and is_fp8_mixture(cell.command.model, cell.command.precision):
        for node, level in (_autotune(cell, env) for env in cell.envs):
            if level == "0":
                yield Finding(node, f"autotune level 0 gives NaN losses in FP8 {cell.command.model}. Use level 4.")


def _rdma_disabled(cell: ResolvedCell, shared: Shared) -> Iterator[Finding]:
    for name, off, fix in (("NCCL_IB_DISABLE", "1", "0"), ("NCCL_NET", "socket", "IB")):
        for node, value in _values_of(cell, name):
            if cell.entry.nodes > 1 and value.lower() == off:
                also = " To measure TCP, set cluster.rdma to false as well." if shared.site.rdma else ""
                yield Finding(
                    node, f"the nodes would talk over TCP, which hides RDMA's effects. Set it to {fix}.{also}"
                )


def _low_nofile(cell: ResolvedCell, shared: Shared) -> Iterator[Finding]:
    if cell.entry.nodes < 4:
        return
    node = merge(shared.profile["container"], shared.root["container"])["ulimits"]["nofile"]
    in_args = re.findall(r"nofile=(-?\d{1,12})", " ".join(shared.container.args))
    limit = int(in_args[-1]) if in_args else shared.container.ulimits.get("nofile")
    why = "on 4 nodes or more RCCL can run out of open files, and then hangs at 'Initialize clique'."
    fix = "Set container.ulimits.nofile to 1048576."
    if limit is not None and 0 <= limit < _LOW_NOFILE:
        yield Finding(node, f"nofile is {limit}: {why} {fix}", fatal=shared.site.gpus > 0)
    elif limit is None and shared.site.gpus and shared.runtime in ENGINES:
        yield Finding(node, f"nofile is left to {shared.runtime}: {why} {fix}", fatal=False)


def _xla_flag_case(cell: ResolvedCell, shared: Shared) -> Iterator[Finding]:
    for node, flags in _values_of(cell, "XLA_FLAGS"):
        for flag, value in re.findall(r"(--\w+)=(True|TRUE|False|FALSE)\b", flags):
            yield Finding(node, f"XLA's flags are case sensitive. Write {flag}={value.lower()}, not {value}.")


def _xla_flags_dropped(cell: ResolvedCell, shared: Shared) -> Iterator[Finding]:
    defaults = set(re.findall(r"--\w+", cell.command.env.get("XLA_FLAGS", "")))
    flags = list(_values_of(cell, "XLA_FLAGS"))
    lacking = [(node, defaults - set(re.findall(r"--\w+", text))) for node, text in flags]
    if not all(lost for _, lost in lacking):
        for node, lost in lacking:
            if lost:
                problem = f"this replaces the default flags, so the arms also differ in {some(sorted(lost))}."
                yield Finding(node, f"{problem} Copy the other arm's flags from the dry run, and add yours.", False)


def _primus_overwrites(cell: ResolvedCell, shared: Shared) -> Iterator[Finding]:
    if not _under_primus(cell):
        return
    for node, _ in _values_of(cell, "HIP_VISIBLE_DEVICES"):
        yield Finding(node, "Primus resets this to the first GPUS_PER_NODE devices. Remove it, and set cluster.gpus.")
    for node, flags in _values_of(cell, "XLA_FLAGS") if cell.command.framework in ("maxtext", None) else ():
        for flag, value in re.findall(r"(--\w+)=?(\S*)", flags):
            if flag == AUTOTUNE_FLAG:
                yield Finding(node, f"Primus overwrites {flag}. Remove it, and set XLA_GPU_AUTOTUNE_LEVEL to {value}.")
            elif TUNED_FLAGS.get(flag, value) != value:
                yield Finding(node, f"Primus overwrites {flag}. Set it in the env of a copy of the Primus config.")
    for name, forced in cell.workload.config_file.env.items() if cell.workload.config_file else ():
        varied = name in cell.own_env or any(name in env for env in shared.arm_envs)
        for node, value in _values_of(cell, name):
            if value != forced:
                yield Finding(
                    node, f"the Primus config sets {name} too, and wins. Change it in a copy of the config.", varied
                )


def _empty_quantization(cell: ResolvedCell, shared: Shared) -> Iterator[Finding]:
    if any(re.search(r"""(^|\s)(--)?quantization=(""|'')?(\s|$)""", word) for word in cell.command.argv):
        node = cell.node["overrides"]["quantization"] if cell.workload.overrides else cell.node["command"]
        yield Finding(node, "an empty quantization= makes an FP8 config train in BF16. Remove it, or give it a value.")


def _step_count(cell: ResolvedCell, shared: Shared) -> Iterator[Finding]:
    def counts(name: str, env: Env) -> tuple[str, ...]:
        text = env[name].shown if name in env else ""
        return (text,) if _STEP_COUNT.fullmatch(name) else tuple(re.findall(r"\b(?:steps|train_iters)[= ](\d+)", text))

    for name, variable in (item for env in shared.arm_envs for item in env.items()):
        if len({counts(name, env) for env in cell.envs}) > 1:
            problem = "the arms would run different numbers of steps, and step time drifts during a run."
            yield Finding(variable.node, f"{problem} Set the count once, for all arms.")


def _compile_cache(cell: ResolvedCell, shared: Shared) -> Iterator[Finding]:
    for name in _CACHES:
        found = list(_values_of(cell, name))
        if 0 < len(found) < len(cell.envs):
            yield Finding(found[0][0], "only some arms have this compile cache. Give each its own folder, or none.")
        elif len({folder for _, folder in found}) < len(found):
            problem = "the arms share this compile cache, so one runs what the other compiled."
            yield Finding(found[0][0], f"{problem} Give each its own folder, or none.", fatal=False)


def _config_gpu(cell: ResolvedCell, shared: Shared) -> Iterator[Finding]:
    product, gpu = product_of(cell.workload.config or ""), cell.target.gpu
    if product and gpu and product != gpu.upper():
        fix = f"'rcclab configs --gpu {gpu}' lists those that fit."
        yield Finding(cell.node["config"], f"it is tuned for {product}, and cluster.gpu is {gpu}. {fix}", fatal=False)


CHECKS: dict[str, Callable[[ResolvedCell, Shared], Iterable[Finding]]] = {
    "secret-in-env": _secret_in_env,
    "autotune-name": _autotune_name,
    "autotune-stall": _autotune_stall,
    "fp8-moe-autotune": _fp8_moe,
    "rdma-disabled": _rdma_disabled,
    "low-nofile": _low_nofile,
    "xla-flag-case": _xla_flag_case,
    "xla-flags-dropped": _xla_flags_dropped,
    "primus-overwrites": _primus_overwrites,
    "empty-quantization": _empty_quantization,
    "step-count": _step_count,
    "compile-cache": _compile_cache,
    "config-gpu": _config_gpu,
}


def refuse_placeholders(tree: Node) -> None:
    """Call this before reading any value, or a placeholder would be reported as a value of the wrong type."""
    found = ((leaf, match[0]) for leaf in tree.leaves() if (match := PLACEHOLDER.search(leaf.text())))
    _refuse(
        [leaf.says(f"{name}> is a placeholder. Fill it in, or pass --set {leaf.path}=VALUE.") for leaf, name in found]
    )


def run_checks(cells: Sequence[ResolvedCell], shared: Shared) -> tuple[str, ...]:
    """Raise one error that holds every fatal finding, or else return the warnings."""
    allowed = {values.choice(item, list(CHECKS)) for item in shared.root["allow"].items()}
    found = {
        finding.node.says(f"{finding.message} If you mean it, add 'allow: [{name}]'."): finding.fatal
        for name, check in CHECKS.items()
        if name not in allowed
        for cell in cells
        for finding in check(cell, shared)
    }
    _refuse([message for message, fatal in found.items() if fatal])
    return tuple(found)


def _refuse(messages: list[str]) -> None:
    if len(messages) > 20:
        messages = [*messages[:20], f"... and {len(messages) - 20} more"]
    if messages:
        raise InputError("\n".join(messages))
