import dataclasses
import json
import time

import numpy as np
from PIL import Image

import loader as ds
from tests.interop.ray_cluster.rows import Tiles, Whereabouts, dataset, jitter

FAR = ds.RayOptions(1, actor_options={"resources": {"far": 1}})


def contents(rows):
    return [[(column.dtype, column.shape, column.tobytes()) for column in row] for row in rows]


def two_epochs(data, executor):
    with data.create_tuple_iterator(num_epochs=2, output_numpy=True, executor=executor) as iterator:
        return contents([*iterator, *iterator])


def test_the_image_recipe_with_random_user_code_gives_the_bytes_of_the_local_pool(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 90, 120, 3), np.uint8)
    for number, image in enumerate(pixels):
        (folder := tmp_path / str(number % 3)).mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.jpg")
    ds.config.set_seed(7)
    vision = ds.vision
    recipe = [vision.RandomCropDecodeResize(64), vision.Normalize([120] * 3, [60] * 3), vision.HWC2CHW()]
    data = ds.ImageFolderDataset(tmp_path, num_parallel_workers=2).map(recipe, "image")
    data = data.map(jitter, "image").batch(3)
    on_ray = two_epochs(data, "ray")
    assert on_ray == two_epochs(data, "local")
    assert len(on_ray) == 14
    assert on_ray[:7] != on_ray[7:]


def test_blocks_resume_on_ray_from_a_local_state():
    def twice(batch):
        return {"index": np.repeat(batch["index"], 2)}

    ds.config.set_seed(1)
    data = ds.GeneratorDataset(Tiles(200), ["data", "index"], num_parallel_workers=2)
    data = (
        data.filter(lambda index: index % 3, "index").map_batches(twice, 16, output_columns="index").batch(5)
    )
    with data.iterator() as here, data.iterator(executor=FAR) as there:
        for _ in range(20):
            next(here)
        there.load_state_dict(here.state_dict())
        assert [batch["index"].tolist() for batch in there] == [batch["index"].tolist() for batch in here]


def test_rows_of_a_generator_go_out_and_come_back_through_a_filter_and_a_shuffle():
    ds.config.set_seed(1)
    source = Tiles(40)
    data = ds.GeneratorDataset(lambda: (source[index] for index in range(40)), ["data", "index"])
    data = data.map(jitter, "data", num_parallel_workers=2).filter(lambda index: index % 3, "index")
    data = data.shuffle(8).map(lambda index: f"row {index}", "index").batch(4)
    assert two_epochs(data, FAR) == two_epochs(data, None)


def test_dicts_strided_arrays_and_local_classes_arrive_as_they_left():
    @dataclasses.dataclass
    class Tag:
        number: int

    def describe(data, index):
        return data.T[::2], {"tag": Tag(int(index)), "times": np.arange(8192).astype("datetime64[s]")}

    data = dataset(Tiles(3)).map(describe, ["data", "index"])
    rows = list(data.create_tuple_iterator(num_epochs=1, output_numpy=True, executor=FAR))
    assert [extra["tag"] for _, extra in rows] == [Tag(0), Tag(1), Tag(2)]
    assert np.array_equal(rows[2][0], np.full((64, 128), 2))
    assert np.array_equal(rows[2][1]["times"], np.arange(8192).astype("datetime64[s]"))


def test_batches_are_writable_and_more_can_be_kept_than_the_object_stores_hold():
    data = dataset(Tiles(32 * 220)).batch(32)  # 2 MiB each
    kept = []
    for batch, indices in data.create_tuple_iterator(num_epochs=1, output_numpy=True, executor=FAR):
        assert batch.flags.c_contiguous
        assert batch.ctypes.data % 64 == 0
        batch += 1
        indices += 1
        kept.append((batch[:, 0, 0], indices))
    assert np.array_equal(np.concatenate([view for view, _ in kept]), np.arange(32 * 220) + 1)
    assert all(np.array_equal(view, indices) for view, indices in kept)


def test_a_slow_consumer_bounds_the_bytes_that_are_made_ahead():
    ds.config.set_prefetch_size(1000)
    data = dataset(Tiles(10**6)).batch(256)  # 16 MiB each
    with data.create_tuple_iterator(executor=FAR) as iterator:
        for _ in range(4):
            next(iterator)
        time.sleep(2)
        assert 32 << 20 <= iterator.stats().shared_bytes <= 200 << 20


def test_a_state_saved_under_one_executor_resumes_under_the_other():
    ds.config.set_seed(3)
    data = dataset(Tiles(), shuffle=True).map(jitter, "data").batch(2)
    seen, state = [], None
    for executor in ("local", FAR, "local"):
        with data.create_tuple_iterator(num_epochs=1, output_numpy=True, executor=executor) as iterator:
            if state is not None:
                iterator.load_state_dict(json.loads(state))
            seen += [next(iterator) for _ in range(4)]
            state = json.dumps(iterator.state_dict())
    assert contents(seen) == two_epochs(data, "local")[:12]


def test_more_workers_than_cores_are_spread_over_both_nodes_and_last_for_all_epochs(tmp_path):
    def note_start(worker_id):
        with open(tmp_path / "starts", "a") as file:
            print(worker_id, file=file)

    ds.config.set_worker_init_fn(note_start)
    data = dataset(Whereabouts(40, seconds=0.02))
    seen, epochs = set(), 0
    with data.create_tuple_iterator(output_numpy=True, executor=ds.RayOptions(4)) as iterator:
        while len(seen) < 4 or epochs < 2:
            seen |= {(str(worker), str(node)) for worker, node in iterator}
            epochs += 1
        assert iterator.stats().workers == 4
    assert sorted(worker for worker, _ in seen) == ["0/4", "1/4", "2/4", "3/4"]
    assert len({node for _, node in seen}) == 2
    assert sorted((tmp_path / "starts").read_text().split()) == ["0", "1", "2", "3"]


def test_relative_paths_and_added_import_paths_mean_what_they_do_to_the_trainer(tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/my_reader.py").write_text("def read(_): return int(open('number').read())")
    (tmp_path / "number").write_text("42")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("src")
    data = dataset(Tiles(2)).map(__import__("my_reader").read, "index")
    assert [int(row[1]) for row in data.create_tuple_iterator(num_epochs=1, executor=FAR)] == [42, 42]
