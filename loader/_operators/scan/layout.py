"""`Layout`: what decides the order of a corpus's pieces. A state holds it, in case the files change."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from loader._core.dtypes import Array
from loader._formats.corpus import Corpus


@dataclass(frozen=True, eq=False)
class Layout:
    """The sizes of a corpus's blocks, rounded to be short to store. The names are those of `Corpus`."""

    sizes: Array
    row_counts: Array | None
    open_bytes: int
    user_code: bool

    @classmethod
    def of(cls, corpus: Corpus) -> Layout:
        """Sizes keep their first four bits."""
        fractions, exponents = np.frexp(corpus.sizes)
        sizes = np.ldexp(np.round(fractions * 16) / 16, exponents).astype(np.int64)
        return cls(sizes, corpus.row_counts, corpus.open_bytes, corpus.user_code)
