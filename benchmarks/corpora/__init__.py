"""What is measured of corpora and is no race. The races are in `benchmarks/workloads/`.

| Module | Job |
|---|---|
| `resuming` | How long each loader takes to resume, and whether it is exact |
| `shuffling` | How well each mixes a sorted corpus |
| `bounds` | Memory and the worst step, for this library alone |
| `forking` | Runs each trial in a process of its own |

As in the harness, a peer is imported only inside a function.
"""
