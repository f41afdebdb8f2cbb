"""Races item pipelines against other loaders. docs/corpus-benchmarks.md gives the method and the commands.

| Module | Job |
|---|---|
| `files` | Writes the corpora, once |
| `sequences` | The tokenizer and the packing that contenders share |
| `language`, `photos` | The races for rows per second, run by the harness in `benchmarks` |
| `workload` | What those races add to the harness: a check of each contender's batches |
| `resuming`, `shuffling` | The other two trials, whose processes `forking` starts |
| `tables` | Stored results, and the tables of the page |

As in the harness, a peer is imported only inside a function.
"""
