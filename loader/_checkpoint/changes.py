"""How a pipeline differs from the one that a state was saved from."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from loader._checkpoint.outline import Outline
from loader._core.settings import ErrorSamplesMode

_MOST_FILES_NAMED = 3


class Change(NamedTuple):
    """One difference between two pipelines, in a sentence, and whether a resume is right in spite of it."""

    text: str
    is_harmless: bool = False


def changes_between(old: Outline, new: Outline, ranks: tuple[int, int]) -> list[Change]:
    """All differences. `ranks` has the old and the new number of them."""
    old_batch, new_batch, old_take, new_take = (
        each.last(kind) for kind in ("batch", "take") for each in (old, new)
    )
    harmless = set()
    if old_batch and new_batch:
        keeps_global_batch = ranks[0] * old_batch.numbers["size"] == ranks[1] * new_batch.numbers["size"]
        if keeps_global_batch and _but_for_size(old_batch) == _but_for_size(new_batch):
            harmless.add((old_batch, new_batch))
    if old_take and new_take:
        is_longer = new_take.numbers["count"] >= old_take.numbers["count"]
        if is_longer or rows_taken(new_take, ranks[1]) >= rows_taken(old_take, ranks[0]):
            harmless.add((old_take, new_take))
    found = list(_changes(old, new, harmless))
    before, now = (ErrorSamplesMode(each.numbers["mode"]).name for each in (old, new))
    return found if before == now else [*found, Change(f"The error mode was {before}, and is {now}.", True)]


def rows_taken(take: Outline, ranks: int) -> int:
    """The rows that a `take` or a `skip` counts on all ranks."""
    batch = take.inputs[0].last("batch")
    return int(take.numbers["count"] * ranks * (batch.numbers["size"] if batch else 1))


def matched_inputs(old: Outline, new: Outline) -> list[int | None]:
    """For each input of a new node, the number of the old node's that has the same source, if any has."""
    old_inputs = old.inputs if old.kind == new.kind else (old,)
    old_names, new_names = old.numbers.get("names", [0]), new.numbers.get("names", [0])
    if new.kind != "mix":
        return [number if number < len(old_inputs) else None for number in range(len(new.inputs))]
    if isinstance(old_names[0], str) and isinstance(new_names[0], str):
        return [old_names.index(name) if name in old_names else None for name in new_names]
    free = {number: _source_marks(each) for number, each in enumerate(old_inputs)}
    matches: list[int | None] = []
    for place, each in enumerate(new.inputs):
        marks = _source_marks(each)
        shared = [(len(marks & own), number == place, -number) for number, own in free.items()]
        count, _, number = max(shared, default=(0, False, 0))
        matches.append(-number if count else None)
        free.pop(-number if count else -1, None)
    return matches


def _source_marks(outline: Outline) -> set[object]:
    """Its files, or else all that is known of its sources."""
    marks: set[object] = set()
    for source in (each for each in outline.walk() if not each.inputs):
        identities = source.files.identities() if source.kind == "scan" else []
        marks.update(identities or [repr(source.facts)])
    return marks


def _but_for_size(batch: Outline) -> list[object]:
    return [batch.facts[0].replace(str(batch.numbers["size"]), "", 1), *batch.facts[1:]]


def _changes(old: Outline, new: Outline, harmless: set[tuple[Outline, Outline]]) -> Iterator[Change]:
    (*before, old_end), (*now, new_end) = (
        [each for each in root.chain() if each.kind not in ("barrier", "unbatch")] for root in (old, new)
    )
    old_words, new_words = ([each.facts[0].partition("(")[0] for each in chain] for chain in (before, now))
    for _, start, stop, new_start, new_stop in difflib.SequenceMatcher(
        None, old_words, new_words, False
    ).get_opcodes():
        for was, is_now in itertools.zip_longest(before[start:stop], now[new_start:new_stop]):
            if was is None or is_now is None:
                yield Change(f"{(was or is_now).name} was {'removed' if was else 'added'}.")
            elif text := _difference(was, is_now):
                yield Change(text, (was, is_now) in harmless)
    if text := _difference(old_end, new_end):
        yield Change(text)
    if old_end.kind == new_end.kind == "scan":
        yield from map(Change, _file_changes(old_end, new_end))
    elif old_end.kind == new_end.kind:
        matches = matched_inputs(old_end, new_end)
        for place, (match, each) in enumerate(zip(matches, new_end.inputs, strict=True)):
            if match is None:
                yield Change(f"{_part_name(new_end, place)} was added.")
                continue
            if match != place and len(matches) == len(old_end.inputs):
                yield Change(f"{_part_name(new_end, place)} has changed its place.")
            for change in _changes(old_end.inputs[match], each, harmless):
                yield Change(f"{_part_name(new_end, place)}: {change.text}")
        gone = (number for number in range(len(old_end.inputs)) if number not in matches)
        yield from (Change(f"{_part_name(old_end, number)} was removed.") for number in gone)


def _part_name(node: Outline, number: int) -> str:
    name = node.numbers["names"][number] if node.kind == "mix" else number
    return f"Part {name!r} of the {node.name.partition('(')[0]}"


def _difference(old: Outline, new: Outline) -> str | None:
    if old.facts == new.facts:
        return None
    if old.name != new.name:
        return f"{old.name} became {new.name}."
    kinds = ("options", "length" if not old.inputs and old.is_indexed else "options", "columns", "arguments")
    kind, before, now = next(
        each for each in zip(kinds, old.facts, new.facts, strict=True) if each[1] != each[2]
    )
    return f"{new.name} had the {kind} {before!s:.200}, and has {now!s:.200}."


def _file_changes(old: Outline, new: Outline) -> Iterator[str]:
    before, now, names = old.files, new.files, new.node.corpus.files
    if before.checksum == now.checksum and len(before.names) == len(now.names):
        return
    places = before.places_in(now)
    changed = [names[p] for n, p in enumerate(places) if p >= 0 and before.contents[n] != now.contents[p]]
    added = [names[place] for place in sorted(set(range(len(names))) - set(places))]
    # A state has no names, so a file that is gone is known by the last one before it.
    kept = itertools.accumulate(places, max)
    gone = [
        f"the file after {names[last]}" if last >= 0 else f"a file before {names[0]}"
        for last, place in zip(kept, places, strict=True)
        if place < 0
    ]
    for verb, files in (("Changed", changed), ("Added", added), ("Removed", gone)):
        if files:
            more = len(files) - _MOST_FILES_NAMED
            yield f"{verb}: {', '.join(files[:_MOST_FILES_NAMED])}{f' and {more} more' * (more > 0)}."
    if not (changed or added or gone):
        yield f"The files from {names[0]} to {names[-1]} have changed, or are in another order."
