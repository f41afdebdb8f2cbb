"""After `install()`, a program that names only `mindspore.dataset` runs on this library."""

from tests.processes import run_script


def test_a_program_for_mindspore_runs_unchanged(tmp_path):
    program = """
        import pickle
        import loader
        import loader.mindspore
        import mindspore as ms
        import mindspore.dataset as early
        import pytest
        from mindspore import nn
        from mindspore.dataset import config, vision
        from PIL import Image

        loader.mindspore.install()
        loader.mindspore.install()

        import mindspore.dataset.engine as engine
        import mindspore.dataset.vision.transforms as operations
        from mindspore.dataset import GeneratorDataset, text, transforms
        from mindspore.dataset.engine.datasets_user_defined import GeneratorDataset as Deep
        from mindspore.dataset.engine.samplers import RandomSampler
        from mindspore.dataset.vision import Inter

        ours = loader.mindspore
        assert GeneratorDataset is Deep is early.GeneratorDataset is ours.GeneratorDataset
        assert engine.GeneratorDataset is ours.GeneratorDataset
        assert RandomSampler is engine.samplers.RandomSampler is ours.RandomSampler
        assert vision.Resize is operations.Resize is vision.transforms.Resize is ours.vision.Resize
        assert (text.Vocab, transforms.Compose) == (ours.text.Vocab, ours.transforms.Compose)
        config.set_prefetch_size(3)
        assert loader.config.get_prefetch_size() == 3

        def points(start=0):
            rows = [(np.float32([n]), np.int32(n % 2)) for n in range(start, start + 8)]
            return GeneratorDataset(rows, ["x", "y"])

        def firsts(data):
            return [int(row[0].asnumpy()[0]) for row in data]

        both = ms.dataset.ConcatDataset([points(), points(8)])
        assert isinstance(both, ms.dataset.Dataset) and sorted(firsts(both)) == list(range(16))
        assert all(isinstance(column, ms.Tensor) for column in next(iter(both)))

        # Each rank may have its own seed, and the shards still divide the rows.
        shards = []
        for rank in range(2):
            ms.set_seed(rank)
            assert firsts(points()) == firsts(points())
            shards += firsts(early.NumpySlicesDataset(np.arange(20)[:, None], num_shards=2, shard_id=rank))
        assert sorted(shards) == list(range(20))

        os.makedirs("images/cat")
        for n in range(4):
            Image.new("RGB", (6, 6), (9 * n, 0, 0)).save(f"images/cat/{n}.png")
        unbuilt = vision.Affine(0, (0, 0), 1.0, (0, 0), Inter.BILINEAR)  # it stays MindSpore's
        steps = [vision.Decode(), pickle.loads(pickle.dumps(unbuilt)), vision.Resize(1, Inter.LINEAR)]
        images = ms.dataset.ImageFolderDataset("images").map(steps, "image")
        images = images.map(lambda image: np.float32([image.mean()]), "image").batch(2)

        def model():
            network = nn.Dense(1, 2)
            optimizer = nn.SGD(network.trainable_params())
            return ms.train.Model(network, nn.CrossEntropyLoss(), optimizer, {"accuracy"})

        for sink in (False, True):
            model().fit(1, both.batch(4), images, dataset_sink_mode=sink)
        model().train(1, images, ms.train.SummaryCollector("summary"))
        model().train(1, points().batch(4).to_mindspore().map(lambda x: x, "x"))
        images.device_que().release()
        assert ms.jit(lambda x: x + 1, capture_mode="bytecode")(ms.Tensor(1)) == 2

        with pytest.raises(NotImplementedError, match="CelebADataset .* not built here.*GeneratorDataset"):
            ms.dataset.CelebADataset("faces")
        with pytest.raises(NotImplementedError, match="BertTokenizer .* not built here"):
            text.BertTokenizer(text.Vocab.from_list(["a"]))
        print("done")
    """
    assert run_script(tmp_path, program).endswith("done")


def test_a_dataset_class_that_was_imported_before_is_named(tmp_path):
    program = """
        import loader.mindspore
        from mindspore.dataset import GeneratorDataset

        try:
            loader.mindspore.install()
        except RuntimeError as error:
            print(error)
    """
    assert run_script(tmp_path, program).startswith(
        "__main__.GeneratorDataset was taken from mindspore.dataset"
    )
