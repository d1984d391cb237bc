"""What a search goes through: the commits of a library or of the user's own code, or a list of prebuilt libraries."""

import re
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rcclab.host import logins
from rcclab.launch import ArmLaunch, Launch, Recipe, Source
from rcclab.overlay import arms, checkouts, sources
from rcclab.overlay.cache import Cache
from rcclab.overlay.engine import Engine
from rcclab.sweep import Sweep
from rcclab.sweep.arms import BUILD_KEYS, read_library
from rcclab.sweep.parsing import read_text
from rcclab.sweep.resolved import CommitKey, followed_commit
from rcclab.sweep.tree import Node, Place
from rcclab_analysis.errors import InputError
from rcclab_analysis.results.files import read_record, write_record
from rcclab_analysis.results.plan import Arm, Cell


class SearchRequest(Struct, frozen=True, kw_only=True):
    """What was asked, as typed. A search goes on only under the same question."""

    good: str
    bad: str
    followed: CommitKey = "overlay.commit"
    builds: tuple[str, ...] = ()
    """In place of commits: prebuilt libraries, from `good` to `bad`."""
    cell: Cell
    launch: Launch
    """Of the one arm and the one cell."""


class SearchRecord(Struct, frozen=True, kw_only=True):
    """`bisect.json`: the question, with what its names meant when it was first asked."""

    question: SearchRequest
    good: str
    commits: tuple[str, ...]
    """Or builds. They follow `good`, and end with the bad one."""
    recipe: Recipe | None
    source: Source | None = None

    def name_of(self, point: str) -> str:
        builds = self.question.builds
        return f"build-{builds.index(point) + 1}" if builds else point[:12]

    def described(self, point: str) -> str:
        if self.question.builds:
            return f"{self.name_of(point)} {sources.shown(point)}"
        pinned = self.source if self.question.followed == "source.commit" else self.recipe
        assert pinned
        return f"{point} {sources.subject(pinned.repo, point, Cache.of(self.question.launch))}".strip()

    def arm_at(self, point: str, typed: Arm) -> tuple[Arm, ArmLaunch]:
        """Return the searched arm with one commit or build."""
        recipe, source, settings = self.recipe, self.source, typed.settings | {self.question.followed: point}
        if recipe and self.question.builds:
            compiled = {f"overlay.{key}" for key in BUILD_KEYS}
            settings = {key: value for key, value in settings.items() if key not in compiled} | {"library": point}
            recipe = replace(recipe, library=point)
        elif source and self.question.followed == "source.commit":
            source = replace(source, commit=point)
        elif recipe:
            recipe = replace(recipe, commit=point)
        name, spec = self.name_of(point), self.question.launch.arms[0]
        return replace(typed, name=name, settings=settings), replace(spec, name=name, recipe=recipe, source=source)


def read_builds(file: Path) -> tuple[str, ...]:
    """Read a path or an address from each line. A # that starts a word starts a comment."""
    builds: dict[str, int] = {}
    for number, line in enumerate(logins.conceal(read_text(file)).split("\n"), 1):
        if text := re.sub(r"(^|\s)#.*", "", line).strip():
            node = Node(text, Place(f"{file}:{number}", file.absolute().parent))
            build = read_library(node)
            if "://" not in build and not Path(build).is_file():
                raise node.error(f"{build} is not a file. Give a path or an address on each line.")
            if builds.setdefault(build, number) != number:
                raise node.error(f"this build is also on line {builds[build]}. Remove one.")
    if len(builds) < 2:
        raise InputError(f"{file} lists fewer than two builds. List them oldest first, from a good one to a bad one.")
    return tuple(builds)


def ask(
    sweep: Sweep,
    cell_name: str | None,
    arm: str | None,
    ends: tuple[str, str],
    max_pairs: int | None,
    builds: tuple[str, ...] = (),
) -> SearchRequest:
    """Narrow a sweep to one cell, and to the arm that varies: by default the last that can."""
    cells = [cell for cell in sweep.plan.cells if cell_name in (None, cell.name)]
    if len(cells) != 1:
        raise InputError(f"--cell must name one cell. Choose from {', '.join(c.name for c in sweep.plan.cells)}.")
    able = {one.name: at for at, one in enumerate(sweep.plan.arms) if builds or followed_commit(sweep.plan, at)}
    if not able:
        raise InputError(
            "no arm of this sweep builds a commit or has a source. Give one `overlay: {repo: ..., commit: ...}` or "
            "`source: {commit: ...}`, or search prebuilt libraries with --builds."
        )
    if arm is not None and arm not in able:
        which = "" if builds else " that builds a commit or has a source"
        raise InputError(f"the sweep has no arm {arm!r}{which}. Choose from {', '.join(able)}.")
    index = able[arm or list(able)[-1]]
    narrowed = sweep.select(arms=[index], cells=[cells[0].index])
    (cell,) = narrowed.plan.cells
    most = max_pairs or 2 * cell.max_pairs
    return SearchRequest(
        good=ends[0],
        bad=ends[1],
        followed="overlay.commit" if builds else followed_commit(sweep.plan, index) or "overlay.commit",
        builds=builds,
        cell=replace(cell, min_pairs=min(max(2, cell.min_pairs), most), max_pairs=most),
        launch=narrowed.launch,
    )


def begin(question: SearchRequest, out: Path) -> SearchRecord:
    """Return the search that `out` holds, or start one there."""
    if earlier := read_record(out / "bisect.json", SearchRecord):
        if _identity(earlier.question) != _identity(question):
            raise InputError(f"{out} holds a search with other commits or another set-up. Choose another --out.")
        return replace(earlier, question=question)
    if any(not entry.name.startswith(".") for entry in out.iterdir()):
        raise InputError(f"{out} is not empty, and holds no search. Choose another --out.")
    launch, (arm,) = question.launch, question.launch.arms
    cache, recipe, source = Cache.of(launch), arm.recipe, arm.source
    if question.builds:
        good, *rest = question.builds
        base = None if (arm.image or "").startswith("/") else arm.image  # An image file gets the library as a mount.
        recipe = recipe or Recipe(base_image=base, library_name=launch.library_name)
        recipe = replace(recipe, commit=None, cmake=(), gpu_targets=(), library=None)
    elif source and question.followed == "source.commit":
        good, *rest = _commits(source.repo, question)
        source = replace(source, commit=good)
    else:
        assert recipe
        good, *rest = _commits(recipe.repo, question)
        recipe = replace(recipe, commit=good)
    start = SearchRecord(
        question=question,
        good=good,
        commits=tuple(rest),
        recipe=recipe and arms.pin(recipe, cache, Engine(launch.engine)),
        source=source and checkouts.pin(source, cache),
    )
    write_record(out / "bisect.json", start)
    return start


def _commits(repo: str, question: SearchRequest) -> list[str]:
    """Return the good commit, and those after it up to the bad one."""
    commits = sources.commits_between(repo, question.good, question.bad, Cache.of(question.launch))
    if len(commits) == 1:
        raise InputError(f"--good and --bad are both {commits[0][:12]}. Give two commits.")
    return commits


def _identity(question: SearchRequest) -> object:
    """Leave out how jobs are asked for: a search that stopped on its time limit or partition must be able to go on."""
    cell, (arm,), (program,) = question.cell, question.launch.arms, question.launch.cells[0].programs
    return (
        (question.good, question.bad, question.followed, question.builds, arm),
        (cell.name, cell.nodes, cell.steps, cell.warmup, cell.sizes, cell.min_pairs, cell.max_pairs, cell.gate),
        (program.argv, program.workdir, program.env, program.append, program.prepend),
    )
