"""Races this library against other loaders. docs/benchmarks.md gives the method and the commands.

To add to it, add a file; nothing is registered anywhere. The types are in `model.py`.

A workload is a module in `workloads/` with a list `WORKLOADS`. If plain Python functions describe
it, give it a `recipe`, and every standard contender runs it. If it needs each library's own
operations, give it `contenders` instead, or as well. `prepare` writes its data files, once:

    def write_files(folder): ...

    def with_tf_data(job, prefetch):
        import tensorflow as tf

        data = tf.data.TFRecordDataset(job.folder / "a.tfrecord").batch(256).prefetch(prefetch)
        while True:
            yield ((batch,) for batch in data.as_numpy_iterator())

    WORKLOADS = [
        Workload("records", "TFRecord files", rows=8192, prepare=write_files, contenders=[
            Contender("batchloader", with_loader, role="ours", imports=("loader",)),
            Contender("tf.data", with_tf_data, settings=grid(prefetch=[2, 8]), imports=("tensorflow",)),
        ])
    ]

Then run it with `--sweep`, and copy the `winners` that it prints into the workload.

A standard contender is a module in `contenders/` with a list `CONTENDERS`. It runs `job.recipe`.

Every process of a race imports all of these modules, in any environment. So they import a peer
only inside a function, and make data only in `prepare` or `recipe`. Modules whose names start with
an underscore are helpers, and are passed over.

| Module | Job |
|---|---|
| `model`, `recipe` | What a workload and a contender are; finding them |
| `race` | Starts the contenders of one workload and lets them take turns |
| `ratios` | The ratio of two contenders' speeds, with its interval |
| `host` | Imports a library once, and forks a trainer process for each contender |
| `consumer` | The loops in a trainer process |
| `report` | Stored results, and their tables |
| `claims` | Epoch boundaries, memory and scaling, for this library alone |
| `many_workers` | The batches a second that one trainer and one scheduler can take |
"""
