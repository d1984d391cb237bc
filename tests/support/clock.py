"""Run a watchdog against a clock that the test moves."""

from rcclab import protocol as p
from rcclab.cell.watchdog import Watchdog
from rcclab.launch import Budgets, Program, Site
from rcclab.rank.reporter import Reporter
from rcclab_analysis.logs.count import Count

MARKER = "TRAINING DONE"


class Clock:
    """Its agents all send heartbeats."""

    def __init__(self, ranks=2, steps=50, start=True, awaits_marker=False, pattern=None, **budgets):
        self.dog = Watchdog(ranks, Budgets(**budgets), steps, awaits_marker=awaits_marker)
        self.now, self.ranks = 0.0, range(ranks)
        self._reporter = reporter_for(step_pattern=pattern, steps=steps, success_markers=(MARKER,))
        self.tell(*(p.Hello(rank, f"n{rank + 1}", "host") for rank in self.ranks))
        if start:
            self.tell(*(p.Ready(rank) for rank in self.ranks))
            self.dog.start(0.0)

    def tell(self, *events):
        for event in events:
            self.dog.observe(event, self.now)
        return self.dog.verdict(self.now)

    def wait(self, seconds, beating=None):
        """Return the ending that comes within `seconds`, if one does."""
        for _ in range(seconds):
            self.now += 1
            if ending := self.tell(*(p.Beat(rank) for rank in (self.ranks if beating is None else beating))):
                return ending
        return None

    def steps(self, numbers, seconds, ranks=None):
        for done in numbers:
            assert self.wait(seconds) is None
            assert self.tell(*(made(rank, done) for rank in ranks or self.ranks)) is None

    def prints(self, *lines):
        """Rank 0 prints these at once, and its agent's own code reads them."""
        self._reporter.feed("".join(f"{line}\n" for line in lines).encode())
        return self.tell(*self._reporter.events(self.now))

    def trains(self, numbers, seconds=1):
        """Rank 0 prints each step number in turn. Return the ending that comes meanwhile, if one does."""
        for number in numbers:
            if ending := self.wait(seconds) or self.prints(step_line(number, seconds)):
                return ending
        return None


def reporter_for(**keys):
    """Return rank 0's reporter for an assignment with these keys."""
    return Reporter(0, p.Assignment(nodes=1, program=Program(argv=()), runtime="none", site=Site(cache="/"), **keys))


def step_line(number, seconds=1, loss="2.5"):
    return f"completed step: {number}, seconds: {seconds:.3f}, loss: {loss}"


def made(rank, steps, **count):
    return p.Progress(rank, Count(steps, **count))
