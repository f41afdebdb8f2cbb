"""Describes a plan in words."""

from __future__ import annotations

from loader._native import missing_modules
from loader._operators.barrier.node import Barrier
from loader._operators.base.node import ENDLESS, Node, Stage
from loader._operators.sample.index_samplers import Shard
from loader._operators.sample.node import Sample
from loader._operators.scan.node import Scan
from loader._plan.planner import LOADED, Plan, Subplan


def explain(plan: Plan) -> str:
    """List the stages in the order that rows pass them, under headings that say where each group runs."""
    lines = ["debug mode: everything runs in the calling thread"] if plan.settings.debug_mode else []
    if missing := missing_modules():
        lines.append(f"slower Python code runs in place of the compiled modules {', '.join(missing)}")
    for subplan in plan.subplans.values():
        nodes = [node for node in subplan.fused_stage_of if not isinstance(node, Barrier)]
        if subplan.number:
            lines.append("-- barrier: the rows come back to the trainer process --")
        for fused in range(LOADED, len(subplan.fused_stages)):
            members = [node for node in nodes if subplan.fused_stage_of[node] == fused]
            if members:
                lines.append(_heading(plan, subplan, fused))
                lines.extend(f"  {_describe(node)}" for node in members)
    return "\n".join(lines)


def _heading(plan: Plan, subplan: Subplan, fused: int) -> str:
    if fused == LOADED:
        return "trainer process, in order:"
    place = subplan.fused_stages[fused]
    if place.in_workers:
        return f"{plan.pool_size} worker process{'es' if plan.pool_size > 1 else ''}, fused into one task:"
    return f"trainer process, {place.threads} thread{'s' if place.threads > 1 else ''}:"


def _describe(node: Node) -> str:
    label = node.label
    if isinstance(node, Sample) and isinstance(node.sampler, Shard):
        label += f" {node.sampler.shard_id} of {node.sampler.num_shards}"
    if isinstance(node, Scan):
        label += ", shuffled" * bool(node.shuffled)
        label += f", shard {node.share.shard_id} of {node.share.num_shards}" if node.share else ""
        label += f", {node.conversion.label}" if node.conversion else ""
    if isinstance(node, Stage) and node.concurrency:
        label += f", up to {node.concurrency} {'awaited' if node.awaits else 'on threads'} at once"
    length = {None: "?", ENDLESS: "endless"}.get(node.length, node.length)
    if node.has_items:
        return f"{label} -> {length} items"
    if node.inputs and (node.columns, _shown(node)) == (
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
