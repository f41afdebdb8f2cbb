"""The executor on a Ray cluster. Each actor hosts a local pool, which supervises one worker.

```
owner's process                          each node
ClusterPool -> Dispatcher --- jobs --->  Host (the actor) -> Pool -> worker
     '-- Receiver <=== Ray's object store =======' <== shared memory =='
```

Ray is imported only when a `ClusterPool` is made.
"""
