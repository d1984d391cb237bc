"""The example notebook, pointed at a user's own results."""

import json
from pathlib import Path

from rcclab.host.shipped import shipped
from rcclab.sweep.values import expand_home
from rcclab_analysis.errors import InputError
from rcclab_analysis.results.layout import Folder
from rcclab_analysis.results.reading import read_plan


def newest_results() -> Path:
    if not (plans := list(Path("results").glob("*/plan.json"))):
        raise InputError("there is no results folder under results/. Name one: rcclab init --notebook DIR")
    return max(plans, key=lambda plan: plan.stat().st_mtime).parent


def notebook_for(results: Path) -> str:
    """Return the notebook's text, without the cells that are about the recorded example."""
    folder = expand_home(results).resolve()
    read_plan(Folder(folder))
    notebook = json.loads(shipped("notebooks/submit-to-verdict.ipynb").read_text(encoding="utf-8"))
    notebook["cells"] = [cell for cell in notebook["cells"] if "example" not in cell["metadata"].get("tags", ())]
    for cell in notebook["cells"]:
        if "parameters" in cell["metadata"].get("tags", ()):
            cell["source"] = "".join(cell["source"]).replace('"example"', repr(str(folder)))
    return json.dumps(notebook, indent=1) + "\n"
