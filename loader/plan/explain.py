"""Describes a plan in words."""

from __future__ import annotations

from loader.plan.nodes import ENDLESS, Cut, Node, Read, Sample
from loader.plan.picks import Shard
from loader.plan.planner import LOADED, Plan, Segment


def explain(plan: Plan) -> str:
    """List the stages in the order that rows pass them, under headings that say where each group runs."""
    lines = ["debug mode: everything runs in the calling thread"] if plan.settings.debug_mode else []
    for segment in plan.segments.values():
        nodes = [node for node in segment.phase_of if not isinstance(node, Cut)]
        if segment.number:
            lines.append("-- cut: the rows come back to the trainer process --")
        for phase in range(LOADED, len(segment.phases)):
            members = [node for node in nodes if segment.phase_of[node] == phase]
            if members:
                lines.append(_heading(plan, segment, phase))
                lines.extend(f"  {_describe(node)}" for node in members)
    return "\n".join(lines)


def _heading(plan: Plan, segment: Segment, phase: int) -> str:
    if phase == LOADED:
        return "trainer process, in order:"
    place = segment.phases[phase]
    if place.in_workers:
        return f"{plan.pool_size} worker process{'es' if plan.pool_size > 1 else ''}, fused into one task:"
    return f"trainer process, {place.threads} thread{'s' if place.threads > 1 else ''}:"


def _describe(node: Node) -> str:
    label = node.label
    if isinstance(node, Sample) and isinstance(node.picker, Shard):
        label += f" {node.picker.shard_id} of {node.picker.num_shards}"
    length = {None: "?", ENDLESS: "endless"}.get(node.length, node.length)
    if not isinstance(node, Read) and (node.columns, _shown(node)) == (
        node.input.columns,
        _shown(node.input),
    ):
        return f"{label} -> {length} rows"
    return f"{label} -> {length} rows of {', '.join(_shown(node))}"


def _shown(node: Node) -> list[str]:
    return [
        name if spec.shape is None and spec.dtype is None else f"{name}: {spec}"
        for name, spec in zip(node.columns, node.specs, strict=True)
    ]
