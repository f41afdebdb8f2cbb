"""Works out which rows of a corpus one pass reads, also after the number of ranks has changed."""

from __future__ import annotations

import dataclasses
import functools

from loader._core.randomness import generator_for
from loader._engine.corpora.bookmarks import unread
from loader._engine.corpora.work import Work
from loader._engine.epochs import EpochContext, Frontier
from loader._plan.scan import Scan


def short_seed(*seed: object) -> int:
    """A seed that a checkpoint can hold. It is never 0."""
    return int(generator_for(*seed).integers(1, 2**48))


def work_of(node: Scan, current: EpochContext, seed: int) -> Work:
    """The rows of this rank in this pass, whose order `seed` decides."""
    has_counts = node.corpus.row_counts is not None
    whole = Work.all_of(node.corpus)
    if node.shuffled == "before shard":
        whole = whole.shuffled(seed)
    if (share := node.share) is None:
        return whole
    history = [] if current.dealing is None else current.dealing.history

    def frontier(generation: int, shard_id: int) -> Frontier:
        frontiers = history[generation][shard_id]
        return frontiers.get(node.draw_id, frontiers.get(-1, Frontier(-1, 0)))

    def part(generation: int, num_shards: int, shard_id: int, seed: int) -> Work:
        own = dataclasses.replace(share, num_shards=num_shards, shard_id=shard_id)
        if has_begun(generation):
            return left_by(generation - 1).dealt(own, has_counts)
        work = whole.dealt(own, has_counts)
        return work.shuffled(seed) if node.shuffled == "after shard" else work

    @functools.cache
    def has_begun(generation: int) -> bool:
        earlier = (
            (older, shard_id) for older in range(generation) for shard_id in range(len(history[older]))
        )
        return any(frontier(*shard).repetition >= current.latest_repetition for shard in earlier)

    @functools.cache
    def left_by(generation: int) -> Work:
        count, rests = len(history[generation]), []
        for shard_id in range(count):
            repetition, position, fields = frontier(generation, shard_id)
            if repetition < current.latest_repetition:
                rests.append(part(generation, count, shard_id, 0))
            elif repetition == current.latest_repetition:
                rests.append(unread(part(generation, count, shard_id, fields["seed"][0]), fields, position))
        return Work.joining(rests)

    return part(len(history), share.num_shards, share.shard_id, seed)
