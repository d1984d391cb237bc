"""Read a Primus config's framework, suite and precision, and list the configs of a checkout."""

import re
from functools import reduce
from pathlib import Path
from typing import Any

import yaml

from rcclab.sweep.parsing import LOADER, read_text
from rcclab.workloads.models import precision_in
from rcclab.workloads.primus import STEP_SETTINGS
from rcclab.workloads.spec import ConfigFile
from rcclab_analysis.errors import InputError

_SUITES = {"pre_trainer": "pretrain", "post_trainer": "posttrain"}


def read_config(path: Path) -> ConfigFile | None:
    """Return None for a file that names no trainer, such as one that other configs only include."""
    config = _extended(path.resolve(), ())
    for module, suite in _SUITES.items():
        if isinstance(framework := _at(config, f"modules.{module}.framework"), str):
            settings = _at(config, f"modules.{module}.overrides")
            steps = _at(settings, STEP_SETTINGS.get(framework, "steps"))
            env = _at(config, "env")
            return ConfigFile(
                framework=framework,
                suite=suite,
                precision=_precision(settings, path.stem),
                steps=steps if isinstance(steps, int) and steps > 0 else None,
                local_tokenizer=str(_at(settings, "model.hf_assets_path")).startswith("/"),
                env={str(name): str(value) for name, value in env.items()} if isinstance(env, dict) else {},
            )
    return None


def list_configs(checkout: Path) -> tuple[dict[str, ConfigFile], list[str]]:
    """Return the configs that rcclab can run, by their path in the checkout, and why any other could not be read."""
    configs, problems = {}, []
    for path in sorted((checkout / "examples").glob("**/configs/**/*.y*ml")):
        try:
            config = read_config(path)
        except InputError as error:
            problems.append(str(error))
            continue
        if config and config.framework in STEP_SETTINGS:
            configs[path.relative_to(checkout).as_posix()] = config
    return configs, problems


def product_of(config: str) -> str | None:
    """Return the GPU that a config is tuned for. Only the name of its folder gives that."""
    match = re.search(r"(?:^|/)(MI\d{3})X?/", config)
    return f"{match[1]}X" if match else None


def _extended(path: Path, seen: tuple[Path, ...]) -> dict[Any, Any]:
    if path in seen:
        raise InputError(f"{path}: it extends itself.")
    text = read_text(path)
    try:
        config = yaml.load(text, LOADER)
    except (yaml.YAMLError, ValueError):
        raise InputError(f"{path}: not valid YAML.") from None
    if not isinstance(config, dict):
        return {}
    bases = config.get("extends") or []
    paths = [(path.parent / str(base)).resolve() for base in (bases if isinstance(bases, list) else [bases])]
    return reduce(_merged, [*(_extended(base, (*seen, path)) for base in paths), config])


def _merged(lower: Any, upper: Any) -> Any:
    if isinstance(lower, dict) and isinstance(upper, dict):
        return lower | {key: _merged(lower.get(key), value) for key, value in upper.items()}
    return upper


def _at(config: Any, dotted: str) -> Any:
    return reduce(lambda value, key: value.get(key) if isinstance(value, dict) else None, dotted.split("."), config)


def _precision(settings: Any, stem: str) -> str | None:
    """Take the precision from the config's settings, or else from its file name."""
    for key in ("fp4", "fp8"):
        if _at(settings, key):
            return precision_in(str(_at(settings, f"{key}_recipe"))) or key.upper()
    named = (_at(settings, "quantization"), _at(settings, "precision_config"), stem)
    return next(filter(None, (precision_in(str(text)) for text in named)), None)
