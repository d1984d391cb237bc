"""A module for each kind of workload, which turns its keys into argv and env."""

from rcclab.workloads import command

KINDS = {"command": command.KIND}
