"""The nodes of the DAG, and the builder with which `dag.py` declares them as if it were calling the stages."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Concatenate, cast

from pipelines.store.context import Context
from pipelines.store.lookups import Lookup, known


@dataclass(frozen=True, eq=False)
class Node:
    stage: str | None  # None for a step that stores nothing and only hands a value on
    subject: str
    dataset: str  # the label of the one dataset that it reads, which all folds share; or ""
    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # a node among them, or in a list among them, stands for its output
    keywords: Mapping[str, Any]

    @property
    def title(self) -> str:
        return f"{self.stage}: {self.subject}"

    @property
    def needs(self) -> list["Node"]:
        return list(_nodes_in([*self.arguments, *self.keywords.values()]))

    @property
    def stages_before(self) -> list["Node"]:
        """The stages that it directly depends on."""
        return list(dict.fromkeys(n for need in self.needs for n in ([need] if need.stage else need.stages_before)))

    def look_up(self, outputs: Mapping["Node", Any]) -> Lookup[Any]:
        arguments = [_filled(argument, outputs) for argument in self.arguments]
        found = self.function(*arguments, **{name: _filled(value, outputs) for name, value in self.keywords.items()})
        return found if self.stage else known(found)


@dataclass(frozen=True)
class Graph:
    """Each call adds a node and returns it, typed as its future output, so that mypy checks every edge."""

    context: Context
    nodes: list[Node] = field(default_factory=list)

    def stage[**Arguments, Output](
        self, name: str, subject: str, look_up: Callable[Concatenate[Context, Arguments], Lookup[Output]], of: str = ""
    ) -> Callable[Arguments, Output]:
        """`of` is the label of the dataset, for a stage whose artifacts its folds share.

        A stage that is declared again with the same inputs is the same node.
        """

        def add(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Output:
            node = Node(name, subject, of, look_up, (self.context, *arguments), keywords)
            same = (other for other in self.nodes if (other.title, other.needs) == (node.title, node.needs))
            if not (earlier := next(same, None)):
                self.nodes.append(node)
            return cast(Output, earlier or node)

        return add

    def step[**Arguments, Output](self, function: Callable[Arguments, Output]) -> Callable[Arguments, Output]:
        def add(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Output:
            self.nodes.append(Node(None, "", "", function, arguments, keywords))
            return cast(Output, self.nodes[-1])

        return add

    def leading_to(self, stage: str) -> list[Node]:
        """The nodes of a stage and all that they need, each after what it needs."""
        needed = {node for node in self.nodes if node.stage == stage}
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(node.needs)
        return [node for node in self.nodes if node in needed]


def _nodes_in(value: Any) -> Iterator[Node]:
    if isinstance(value, Node):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _nodes_in(item)


def _filled(value: Any, outputs: Mapping[Node, Any]) -> Any:
    if isinstance(value, list):
        return [_filled(item, outputs) for item in value]
    return outputs[value] if isinstance(value, Node) else value
