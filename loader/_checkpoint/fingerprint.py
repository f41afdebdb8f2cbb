"""The fingerprint by which a stored state knows its pipeline.

It is taken of the pipeline as the user built it, before any rewrite, and shares no text with the labels that
`explain()` and errors show. Stored states hold it, so it must never change for a pipeline that exists.
"""

from __future__ import annotations

import hashlib
import json

from loader._core.settings import Settings
from loader._operators.base.node import Node


def fingerprint(root: Node, settings: Settings) -> str:
    """A hash of what decides a pipeline's rows."""
    facts: list[object] = [int(settings.error_samples_mode)]
    for node in root.walk():
        facts += [[node.signature, len(node.inputs), node.columns], *node.details]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
