"""Put the sweep's own variables into each `{expand: TEXT}`. The run's variables are left for the agent."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from string import Template

from rcclab.sweep.env import Env, Variable
from rcclab.sweep.tree import Node, suggest
from rcclab.sweep.words import RUN_VARIABLES, is_expand, read_template
from rcclab.workloads.spec import Expanded


def uses_own_variables(workload: Node) -> bool:
    if is_expand(workload):
        return _names_own_variable(read_template(workload).template)
    keys = workload.without("env") if isinstance(workload.value, dict) else workload
    return any(map(uses_own_variables, keys.children()))


def _names_own_variable(text: str) -> bool:
    return not set(Template(text).get_identifiers()) <= set(RUN_VARIABLES)


@dataclass(frozen=True)
class OwnVariables:
    """The variables of one arm in one cell."""

    env: Env
    declared: Collection[str]
    """Those that any arm or this cell sets. Where one of them is null, it expands to nothing."""

    def in_workload(self, node: Node) -> Node:
        """As in a shell, a word that is one empty variable is left out. That is how an arm goes without a flag."""
        if is_expand(node):
            text = self._filled(node, read_template(node).template)
            word = Node(str(text), node.place, quoted=True, path=node.path)
            return replace(node, value={"expand": word}) if isinstance(text, Expanded) else word
        if isinstance(node.value, dict):
            filled = {key: child if key == "env" else self.in_workload(child) for key, child in node.entries().items()}
            return replace(node, value=filled)
        if isinstance(node.value, tuple):
            words = ((item, self.in_workload(item)) for item in node.items())
            return replace(node, value=tuple(word for item, word in words if word.value or not is_expand(item)))
        return node

    def in_env(self) -> Env:
        return {
            name: Variable(one.node, self._filled(one.node, one.value, (name,)))
            if isinstance(one.value, Expanded)
            else one
            for name, one in self.env.items()
        }

    def _filled(self, node: Node, text: str, within: tuple[str, ...] = ()) -> str:
        """Return plain text, or an Expanded if a variable of the run is left in it."""
        return self._substituted(node, text, within) if _names_own_variable(text) else Expanded(text)

    def _substituted(self, node: Node, text: str, within: tuple[str, ...]) -> str:
        """Each variable of the run is left as `${NAME}`, so that text may follow it."""

        def value(match: re.Match[str]) -> str:
            name = match["named"] or match["braced"]
            if not name:
                return match[0]
            if name in RUN_VARIABLES:
                return f"${{{name}}}"
            own = self._value(node, name, within)
            return own if isinstance(own, Expanded) else own.replace("$", "$$")

        filled = Template(Template.pattern.sub(value, text))
        return Expanded(filled.template) if filled.get_identifiers() else filled.substitute()

    def _value(self, node: Node, name: str, within: tuple[str, ...]) -> str:
        if name in within:
            raise node.error(f"${name} is expanded in its own value. To add to a path, write {{prepend: FOLDER}}.")
        if name not in self.env and name not in self.declared:
            start = next((known for known in (*RUN_VARIABLES, *self.env) if name.startswith(known)), None)
            fix = f"Write ${{{start}}}, and put the text in quotes." if start else ""
            fix = fix or suggest(name, [*RUN_VARIABLES, *self.env])
            raise node.error(f"only the run's and the sweep's own variables are expanded, not ${name}. {fix}")
        variable = self.env.get(name, Variable(node, ""))
        if variable.value is None:
            raise node.error(f"${name} adds to a value that only the node knows. Give it a whole value.")
        if isinstance(variable.value, Expanded):
            return self._substituted(variable.node, variable.value, (*within, name))
        return variable.value
