import loader as ds
from tests.items.corpora import corpus, plain, run


def test_a_mix_of_corpora_goes_on_unchanged_on_ray(tmp_path):
    def read(shard):
        return ({"n": n, "ids": [shard + 1] * (n % 7)} for n in range(700))

    ds.config.set_seed(2)
    files = [corpus(kind, tmp_path, [40, 30])() for kind in ("parquet", "gzip")]
    parts = [part.shuffle() for part in (*files, ds.from_shards(range(3), read))]
    data = ds.mix(parts, [1, 1, 20], stop="last").map_batches(dict, 100).pack(64, "ids").batch(4)
    whole, _ = run(data)
    first, state = run(data, steps=5)
    with data.iterator(1, executor="ray") as iterator:
        iterator.load_state_dict(state)
        assert plain([*first, *iterator]) == plain(whole)
