"""madengine's perf.csv: a line for each cell, arm and metric. A column that rcclab cannot know is empty."""

from collections.abc import Iterator, Sequence
from statistics import median

from rcclab_analysis.gpus import architecture_of
from rcclab_analysis.render.csv import write
from rcclab_analysis.report.build import Report
from rcclab_analysis.report.rows import Row
from rcclab_analysis.results.plan import Arm
from rcclab_analysis.results.reading import CellResults
from rcclab_analysis.results.records import Build
from rcclab_analysis.results.steps import steady_values
from rcclab_analysis.stats.effect import geometric_mean

_HEADER = (
    "model,n_gpus,nnodes,gpus_per_node,training_precision,pipeline,args,tags,docker_file,base_docker,docker_sha,"
    "docker_image,git_commit,machine_name,deployment_type,launcher,gpu_architecture,performance,metric,"
    "relative_change,status,build_duration,test_duration,dataname,data_provider_type,data_size,"
    "data_download_duration,build_number,additional_docker_run_options"
)
_RATES = {
    "tokens_per_second": "tok_per_s_per_gpu",
    "tflops": "TFLOPS_per_gpu",
    "samples_per_second": "fps_per_gpu",
    "frames_per_second": "images_per_sec_per_gpu",
}


def render(report: Report) -> str:
    return write(_HEADER.split(","), _lines(report))


def _lines(report: Report) -> Iterator[dict[str, object]]:
    baseline, *candidates = report.recorded.plan.arms
    for results in report.recorded.cells:
        rows = report.rows_of(results.cell.name)
        own = [(arm, rows[arm.name]) for arm in candidates if arm.name in rows]
        if not own:  # A race that has no finalist yet.
            continue
        fullest = max((row for _, row in own), key=lambda row: (row.verdict != "invalid", row.pairs))
        for arm, row in ((baseline, fullest), *own):
            shared = _identity(report, results, arm, row)
            if row.verdict == "invalid" or not row.pairs:
                yield shared | {"status": "FAILURE"}
                continue
            for metric, value in list(_metrics(arm, row)) or [(None, None)]:
                yield shared | {"status": "SUCCESS", "metric": metric, "performance": value}


def _identity(report: Report, results: CellResults, arm: Arm, row: Row) -> dict[str, object]:
    cell, plan = results.cell, report.recorded.plan
    build = report.recorded.builds.get(arm.name) or Build(key="")
    allocations = results.record.allocations if results.record else ()
    nodes: Sequence[str] = allocations[-1].nodes if allocations else ()
    return {
        "model": f"{cell.name}_{arm.name}",
        "n_gpus": None if cell.gpus is None else cell.gpus * cell.nodes,
        "nnodes": row.nodes,
        "gpus_per_node": cell.gpus,
        "training_precision": cell.precision,
        "args": " ".join(f"{key}={value}" for key, value in cell.settings.items()),
        "tags": ",".join(
            filter(None, [plan.name, "baseline" if arm.name == row.baseline else row.verdict, plan.label])
        ),
        "base_docker": arm.settings.get("image"),
        "docker_sha": build.image_id,
        "docker_image": build.image or arm.settings.get("image"),
        "git_commit": build.commit,
        "machine_name": nodes[0] if nodes else None,
        # madengine shows an empty deployment type as `local`.
        "deployment_type": "slurm" if allocations and not allocations[-1].job.startswith("local") else None,
        "gpu_architecture": architecture_of(cell.gpu) or cell.gpu,
    }


def _metrics(arm: Arm, row: Row) -> Iterator[tuple[str | None, float | None]]:
    is_baseline = arm.name == row.baseline
    for size in row.sizes:
        rate = size.baseline_bus_bandwidth if is_baseline else size.candidate_bus_bandwidth
        yield f"busbw_GB_per_s_{size.size}", rate
    if row.warmup is None:
        return
    if seconds := row.baseline_seconds if is_baseline else row.candidate_seconds:
        yield "seconds_per_step", seconds
    runs = [run for pair in row.judged.samples.pairs for run in pair if run.arm == arm.name]
    for field, metric in _RATES.items():
        rates = [median(values.values()) for run in runs if (values := steady_values(run, row.warmup, field))]
        if rates and min(rates) > 0:
            yield metric, geometric_mean(rates)
