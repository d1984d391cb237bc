"""What a log shows of the collectives library: which build ran, with which settings, over which transport."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from rcclab_analysis.logs.lines import Line
from rcclab_analysis.logs.scan import Topic

_BANNER = re.compile(r"[RN]CCL version\s*:?\s*(\d+\.\d+\.\d+)(?:\S{0,200}?:([0-9a-f]{7,40}))?")
_PATH = re.compile(r"Librccl path\s*:\s*(\S+)")
_SETTING = re.compile(r"\b([A-Z][A-Z0-9_]{2,80}) set by environment to (.{0,500})")
_ALSO_READ = re.compile(r"CCL INFO .*?(?:\b([NR]CCL_\w{1,80}) set to |(?:reset to|using) ([NR]CCL_\w{1,80})=)")
_REJECTED = re.compile(r"Invalid value .{0,200}? for ([NR]CCL_\w{1,80})|([NR]CCL_\w{1,80}) set by environment is ign")
_ROUTE = re.compile(r"via NET/([\w .+-]{1,40})/\d+(?:\(\d+\))?(/GDRDMA)?")
_NETWORK = re.compile(r"INFO Using network ([\w .+-]{1,40}?)\s*$")
_RANKS = re.compile(r"\bn[rR]anks (\d{1,7})(?=\s)(?: nNodes (\d{1,7})\s)?")
_NODES = re.compile(r"\bnNodes (\d{1,7})\s")
_PROCESSES = re.compile(r"(?:num_processes|process_count|Number of processes)\s*[=:]\s*(\d{1,7})\b")
_DEVICE = re.compile(r"\(id=(\d{1,12})[,)]")
_OVERRIDE = re.compile(
    r"env override: (\w{1,80})=(.*)"  # Primus, for a config's `env:`
    r"|ENV\[(\w{1,80})\] = .*? will be overridden to (.*) based on job config"  # TorchTitan
)
_TUNING = re.compile(r"Loaded \d+ tuning configurations from (.{1,500})")
_HOST = re.compile(r"([\w.-]{1,80}):\d+:\d+ (?:\[\d+\] )?[NR]CCL | Pid +\d+ on +([\w.-]{1,80}) device ")
_MEMBER = re.compile(r"\brank (\d{1,7}) n[rR]anks (\d{1,7})\s")
_COMMIT = re.compile(r"NCCL git version \S+ ([0-9a-f]{7,40})\b")
_PROVIDER = re.compile(r"NET/OFI Selected [Pp]rovider is (\w{1,40})")
_SOCKET_PROVIDERS = ("tcp", "sockets", "udp", "net")
_RDMA_PROVIDERS = ("cxi", "efa", "verbs", "opx")
LIBFABRIC = re.compile(r"Libfabric|\bOFI\b")
"""The names that aws-ofi-nccl has had for its network."""
_MOST_NAMES = 500


class Communicator(NamedTuple):
    """The size of a group of ranks that the library connected. A mesh has one for each axis, all below the world's."""

    ranks: int
    nodes: int | None = None


class LibraryFacts(Struct, kw_only=True):
    """None means that the log does not say. Most of these need NCCL_DEBUG=INFO."""

    banner_version: str | None = None
    banner_commit: str | None = None
    library_path: str | None = None
    """The last new file that a banner names. RCCL prints one only in a process that uses it, for the copy that runs."""
    settings: dict[str, str] = {}
    """What the library says that it took from the environment."""
    read: set[str] = set()
    """The variables that it read, by lines that give no value, or none that can be trusted."""
    rejected: set[str] = set()
    """The variables that it read, and says that it does not go by."""
    overrides: dict[str, str] = {}
    """The variables that the trainer says it overwrote after it started, with their last values."""
    transport: str | None = None
    network: str | None = None
    """The library's own name for the network between nodes, such as IB or IB-CAST. Several are joined by commas."""
    tuning: str | None = None
    """Where the library's tuning table came from. It says so under NCCL_DEBUG_SUBSYS=TUNING."""
    communicators: tuple[Communicator, ...] = ()
    """Each distinct size, the smallest first."""
    nranks: int | None = None
    """The size of the largest communicator."""
    own_ranks: frozenset[int] = frozenset()
    """The ranks of that communicator that wrote to this log."""
    hosts: set[str] = set()
    jax_processes: int | None = None
    jax_devices: int | None = None
    """How many devices JAX lists, over all processes."""
    fault_wrappers: bool = False
    """Whether the fault-injection wrappers were put on the network calls."""


def slowest_transport(transports: Iterable[str | None]) -> str | None:
    """A collective is as slow as its slowest link."""
    order = {"socket": 0, "rdma": 2, "rdma-gpudirect": 3}
    return min(filter(None, transports), key=lambda name: (order.get(name, 1), name), default=None)


def _transport(network: str, gpudirect: bool, providers: Collection[str]) -> str:
    """libfabric's plugin has one name whatever carries its traffic, which only its provider tells."""
    on_libfabric = LIBFABRIC.search(network)
    if network == "Socket" or (on_libfabric and any(name in _SOCKET_PROVIDERS for name in providers)):
        return "socket"
    libfabric_on_rdma = on_libfabric and (gpudirect or any(name in _RDMA_PROVIDERS for name in providers))
    if libfabric_on_rdma or re.search(r"\bIB", network):
        return "rdma-gpudirect" if gpudirect else "rdma"
    return network


def _is_one_line(line: Line) -> bool:
    """Return whether no second line of the library's is spliced into it."""
    return line.text.count(" INFO ") < 2


class Transport:
    """Which network carried a log's traffic between nodes."""

    def __init__(self) -> None:
        self._routes: set[tuple[str, bool]] = set()
        """Each network that was seen on a channel, with or without GPU-direct."""
        self._networks: set[str] = set()
        """Those that the library said it chose."""
        self._providers: set[str] = set()
        self._nodes = 0
        self._local_channels = False
        self.socket_lines: dict[str, Line] = {}
        """The first line of each kind that shows sockets in use, or why."""

    def topics(self) -> list[Topic]:
        return [
            Topic(("via NET/",), self._route, repetitive=True),
            Topic(("/Socket/",), self._route, repetitive=True),  # Apart, so that no flood of good routes hides one.
            Topic(("via P2P", "via SHM"), self._local, repetitive=True),
            Topic(("Using network",), self._chosen, repetitive=True),
            Topic(("OFI Selected ",), self._provider, repetitive=True),
            Topic(("nNodes ",), self._size, repetitive=True),
            Topic(("No device found", "Unable to open device", "IB_DISABLE set"), self._reason, repetitive=True),
        ]

    def _route(self, line: Line) -> None:
        match = _ROUTE.search(line.text)
        # A line that is cut or spliced may have lost its /GDRDMA.
        whole = line.ended and _is_one_line(line)
        if match and len(self._routes) < _MOST_NAMES and (whole or match[2] or match[1] == "Socket"):
            self._routes.add((match[1], bool(match[2])))
            if match[1] == "Socket":
                self.socket_lines.setdefault("route", line)

    def _local(self, _line: Line) -> None:
        self._local_channels = True

    def _chosen(self, line: Line) -> None:
        if (match := _NETWORK.search(line.text)) and len(self._networks) < _MOST_NAMES:
            self._networks.add(match[1])
            if match[1] == "Socket":
                self.socket_lines.setdefault("network", line)

    def _provider(self, line: Line) -> None:
        if (match := _PROVIDER.search(line.text)) and len(self._providers) < _MOST_NAMES:
            self._providers.add(match[1])
            if match[1] in _SOCKET_PROVIDERS:
                self.socket_lines.setdefault("provider", line)

    def _size(self, line: Line) -> None:
        if match := _NODES.search(line.text):
            self._nodes = max(self._nodes, int(match[1]))

    def _reason(self, line: Line) -> None:
        if "NET/IB" in line.text or "IB_DISABLE set by environment to 1" in line.text:
            self.socket_lines.setdefault("reason", line)

    def _used(self) -> set[tuple[str, bool]]:
        if self._routes:
            return self._routes
        # The library picks a network on one node too, and then sends nothing over it.
        if self._nodes == 1 or (self._local_channels and not self._nodes):
            return set()
        return {(network, False) for network in self._networks}

    def name(self) -> str | None:
        return slowest_transport(_transport(*route, self._providers) for route in self._used())

    def network(self) -> str | None:
        """The library's own names for it."""
        return ", ".join(sorted({network for network, _ in self._used()})) or None


class Facts:
    """Collects the `LibraryFacts` of one log."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._facts = LibraryFacts()
        self._nccl_commit: str | None = None
        """NCCL prints it on a line of its own, from 2.29."""
        self._paths: set[str] = set()
        self._communicators: set[Communicator] = set()
        self._members: set[tuple[int, int]] = set()

    def topics(self) -> list[Topic]:
        return [
            Topic(("CCL version", "CCL git version", "Librccl path", "installed shims"), self._build, repetitive=True),
            Topic(("set by environment",), self._setting, repetitive=True),
            Topic((" set to ", "reset to NCCL_", "using NCCL_"), self._also_read, repetitive=True),
            Topic(("Invalid value ", "environment is ignored"), self._rejection, repetitive=True),
            Topic(("env override: ", "will be overridden to "), self._override, repetitive=True),
            Topic(("tuning configurations from",), self._tuning_table, repetitive=True),
            Topic(("nranks ", "nRanks "), self._communicator, repetitive=True),
            # RCCL repeats nRanks on every channel line. These come once, and must not be lost in that flood.
            Topic((" nNodes ", "Init COMPLETE"), self._communicator, repetitive=True),
            Topic((" Pid ",), self._host, repetitive=True),
            Topic(("JAX global devices", "num_processes", "process_count"), self._jax, repetitive=True),
        ]

    def _host(self, line: Line) -> None:
        if (match := _HOST.search(line.text, 0, 300)) and len(self._facts.hosts) < _MOST_NAMES:
            self._facts.hosts.add(match[1] or match[2])

    def _build(self, line: Line) -> None:
        self._host(line)
        facts = self._facts
        # PyTorch prints a version of its own too, which has no commit.
        if (banner := _BANNER.search(line.text)) and (banner[2] or not facts.banner_commit):
            facts.banner_version, facts.banner_commit = banner.groups()
        if commit := _COMMIT.search(line.text):
            self._nccl_commit = commit[1]
        if (path := _PATH.search(line.text)) and path[1] not in self._paths and len(self._paths) < _MOST_NAMES:
            self._paths.add(path[1])
            facts.library_path = path[1]
        facts.fault_wrappers |= "ops-fault: installed shims" in line.text

    def _setting(self, line: Line) -> None:
        facts = self._facts
        if len(facts.settings) + len(facts.read) >= _MOST_NAMES or not (match := _SETTING.search(line.text)):
            return
        if _is_one_line(line):
            facts.settings[match[1]] = match[2].strip().removesuffix(".")  # Numbers are printed with a full stop.
        else:
            facts.read.add(match[1])

    def _also_read(self, line: Line) -> None:
        if (match := _ALSO_READ.search(line.text, 0, 1000)) and len(self._facts.read) < _MOST_NAMES:
            self._facts.read.add(match[1] or match[2])

    def _rejection(self, line: Line) -> None:
        if (match := _REJECTED.search(line.text)) and len(self._facts.rejected) < _MOST_NAMES:
            self._facts.rejected.add(match[1] or match[2])

    def _override(self, line: Line) -> None:
        if (match := _OVERRIDE.search(line.text)) and len(self._facts.overrides) < _MOST_NAMES:
            name, value = match.group(1, 2) if match[1] else match.group(3, 4)
            self._facts.overrides[name] = value.strip()

    def _tuning_table(self, line: Line) -> None:
        if (match := _TUNING.search(line.text)) and _is_one_line(line):
            self._facts.tuning = match[1].strip()

    def _communicator(self, line: Line) -> None:
        match = _RANKS.search(line.text + " " * line.ended)
        if match and "CCL INFO" in line.text and len(self._communicators) < _MOST_NAMES:
            self._communicators.add(Communicator(int(match[1]), int(match[2] or 0) or None))
            self._host(line)
            if member := _MEMBER.search(line.text):
                self._members.add((int(member[1]), int(member[2])))

    def _jax(self, line: Line) -> None:
        if "JAX global devices" in line.text:
            if (ids := _DEVICE.findall(line.text)) and line.text.rstrip().endswith(")]"):
                self._facts.jax_devices = len(set(ids))
                if "CpuDevice" in line.text:  # A CPU device's id holds its process. A GPU's does not.
                    self._facts.jax_processes = len({int(device) >> 11 for device in ids})
        elif "jax" in line.text.lower() and (match := _PROCESSES.search(line.text)):
            self._facts.jax_processes = int(match[1])

    def result(self) -> LibraryFacts:
        placed = {each.ranks for each in self._communicators if each.nodes}
        sizes = sorted(each for each in self._communicators if each.nodes or each.ranks not in placed)
        return replace(
            self._facts,
            banner_commit=self._facts.banner_commit
            or self._nccl_commit,  # RCCL has both, and its own is in its banner.
            transport=self._transport.name(),
            network=self._transport.network(),
            communicators=tuple(sizes),
            nranks=sizes[-1].ranks if sizes else None,
            own_ranks=frozenset(rank for rank, size in self._members if size == sizes[-1].ranks),
        )
