"""Sentences through a WordPiece tokenizer written in Python, then filtered and bucketed by length."""

import json
import re

import numpy as np

from benchmarks.contenders.batchloader import ON_COLUMNS
from benchmarks.model import Workload
from benchmarks.recipe import Recipe

ROWS = 4096
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
WORD = re.compile(r"\w+|[^\w\s]")


def usable(tokens):
    return 8 <= len(tokens) <= 256


class Tokenizer:
    """Splits each word into the longest pieces that the vocabulary has."""

    def __init__(self, pieces):
        self.numbers = {piece: number for number, piece in enumerate(pieces, 1)}

    def __call__(self, text):
        tokens = []
        for word in WORD.findall(str(text).lower()):
            prefix = ""
            while word:
                end = len(word)
                while (number := self.numbers.get(prefix + word[:end])) is None:
                    end -= 1
                tokens.append(number)
                word, prefix = word[end:], "##"
        return np.array(tokens, np.int32)


def write_corpus(folder):
    """Made-up words with Zipf's frequencies, of which the vocabulary holds the common ones whole."""
    random = np.random.default_rng(0)
    words = ["".join(random.choice(SYLLABLES, length)) for length in random.integers(1, 6, 20_000)]
    lengths = random.lognormal(3.6, 0.8, ROWS).astype(int) + 1
    ranks = [(random.zipf(1.1, length) - 1) % len(words) for length in lengths]
    lines = [" ".join(words[rank] for rank in line).capitalize() + "." for line in ranks]
    pieces = [".", *words[:4000], *SYLLABLES, *(f"##{syllable}" for syllable in SYLLABLES)]
    kept = sum(map(usable, map(Tokenizer(pieces), lines)))
    (folder / "corpus.json").write_text(json.dumps({"lines": lines, "pieces": pieces, "kept": kept}))


def read_corpus(folder):
    return json.loads((folder / "corpus.json").read_text())


def recipe(folder):
    corpus = read_corpus(folder)
    return Recipe(
        [(line, index % 2) for index, line in enumerate(corpus["lines"])],
        ["text", "label"],
        batch_size=32,
        transform=Tokenizer(corpus["pieces"]),
        keep=usable,
        boundaries=[32, 64, 128],
        dicts=[{"text": line, "label": index % 2} for index, line in enumerate(corpus["lines"])],
    )


WINNERS = {
    "SPDL": {"mode": "processes", "prefetch": 2},
    "SPDL arenas": {"prefetch": 2},
    "PyTorch": {"collate": "arrays", "prefetch": 2, "tuned": True},
}
WORKLOADS = [
    Workload(
        "text",
        "A Python tokenizer, a filter, and buckets by length",
        rows=lambda job: read_corpus(job.folder)["kept"],
        recipe=recipe,
        prepare=write_corpus,
        contenders=[ON_COLUMNS],
        winners=WINNERS,
        position=6,
    )
]
