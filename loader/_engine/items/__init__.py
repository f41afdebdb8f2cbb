"""What the engine does differently for items: batching them, and wording their errors."""
