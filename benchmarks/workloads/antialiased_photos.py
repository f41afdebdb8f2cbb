"""The recipes of torchvision and timm, whose bicubic resizing is antialiased, on folders of JPEGs.

All contenders draw their crops from one distribution, decode with libjpeg's accurate DCT and smooth
upsampling, and deliver their images with the channels first.
"""

import dataclasses

from benchmarks.contenders import grain, pytorch, spdl
from benchmarks.contenders.batchloader import epochs_of
from benchmarks.model import Contender, Workload, grid, in_epochs
from benchmarks.recipe import Recipe
from benchmarks.workloads import _photos_torchvision as theirs
from benchmarks.workloads import photos
from benchmarks.workloads._photos_opencv import AREAS, MEAN, RATIOS, SHORTER_SIDE, SIDE, STD, Files

# torchvision does not import beside the CPU build of torch that the other races use.
ENVIRONMENT = "torchvision"
FEWER_ROWS = 512  # for the slower recipes
SHORTLIST = {
    "PyTorch": grid(collate=["default"], prefetch=[2]),
    "Grain": grid(mode=["threads", "processes"], prefetch=[2]),
    "SPDL": grid(mode=["threads"], prefetch=[2]),
    "SPDL arenas": grid(prefetch=[2]),
    "DALI": grid(prefetch=[2]),
}


def fewer(folder):
    photos.small(folder, FEWER_ROWS)


def operations(transform):
    """This library's counterpart of one of the peers' recipes."""
    from loader import vision

    bicubic = {"interpolation": vision.Inter.BICUBIC, "antialias": True}
    if transform is theirs.evaluate:
        steps = [vision.Decode(), vision.Resize(SHORTER_SIDE, **bicubic), vision.CenterCrop(SIDE)]
        return [*steps, vision.Normalize(MEAN, STD), vision.HWC2CHW()]
    reduced_scale = transform is theirs.crop_at_reduced_scale
    steps = [
        vision.RandomCropDecodeResize(SIDE, **bicubic, reduced_scale=reduced_scale),
        vision.RandomHorizontalFlip(),
    ]
    if transform is theirs.augment:
        return [*steps, vision.RandAugment(), vision.HWC2CHW(), vision.RandomErasing(theirs.ERASED_SHARE)]
    return [*steps, vision.HWC2CHW()]


def with_loader(job):
    import loader as ds

    data = ds.ImageFolderDataset(str(job.folder), shuffle=True, num_parallel_workers=job.workers)
    yield from epochs_of(data.map(operations(job.recipe.transform), "image").batch(job.recipe.batch_size))


def with_dali(job, prefetch):
    """DALI's CPU operators, which decode only the crop for training, but have no reduced scale."""
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug import rand_augment

    files, transform = job.recipe.source, job.recipe.transform
    bicubic = {"interp_type": types.INTERP_CUBIC, "antialias": True}

    def augmented(images):
        images = rand_augment.rand_augment(images, 2, 9, shape=(SIDE, SIDE), interp_type=types.INTERP_NN)
        sides = fn.random.uniform(range=(0.14, 0.57), shape=2) * fn.random.coin_flip(
            probability=theirs.ERASED_SHARE
        )
        corner = fn.random.uniform(range=(0, 1), shape=2) * (1 - sides)
        return fn.erase(images, anchor=corner, shape=sides, normalized=True)

    @pipeline_def(
        batch_size=job.recipe.batch_size,
        num_threads=job.workers,
        device_id=None,
        prefetch_queue_depth=prefetch,
        enable_conditionals=transform is theirs.augment,
    )
    def graph():
        encoded, labels = fn.readers.file(files=files.paths, labels=files.labels, shuffle_after_epoch=True)
        if transform is theirs.evaluate:
            images = fn.resize(
                fn.decoders.image(encoded, adjust_orientation=False), resize_shorter=SHORTER_SIDE, **bicubic
            )
            return fn.crop_mirror_normalize(images, crop=(SIDE, SIDE), mean=MEAN, std=STD), labels
        images = fn.decoders.image_random_crop(
            encoded, adjust_orientation=False, random_area=AREAS, random_aspect_ratio=RATIOS
        )
        images = fn.resize(images, size=(SIDE, SIDE), **bicubic)
        if transform is theirs.augment:
            images = augmented(images)
        return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), dtype=types.UINT8), labels

    yield from in_epochs(photos.dali_batches(graph()), job.rows // job.recipe.batch_size)


def workload(name, title, transform, position, rows=photos.SMALL_ROWS, prepare=photos.small, batch_size=64):
    def with_recipe(epochs):
        # The workload itself has no recipe, since the standard contenders' environments lack torchvision.
        def run(job, **settings):
            job.recipe = Recipe(Files(job.folder), ["image", "label"], batch_size, transform)
            return epochs(job, **settings)

        return run

    standard = [*pytorch.CONTENDERS, *spdl.CONTENDERS, *grain.CONTENDERS]
    contenders = [
        Contender("batchloader", with_loader, role="ours", imports=("loader",)),
        *(
            dataclasses.replace(peer, imports=(*peer.imports, "torchvision"), environment=ENVIRONMENT)
            for peer in standard
        ),
        Contender("DALI", with_dali, settings=grid(prefetch=[1, 2, 4]), imports=("nvidia.dali",)),
    ]
    return Workload(
        name,
        f"{title}, batches of {batch_size}",
        rows,
        prepare=prepare,
        contenders=[dataclasses.replace(each, epochs=with_recipe(each.epochs)) for each in contenders],
        shortlist=SHORTLIST,
        position=position,
    )


WORKLOADS = [
    workload(
        "imagenet-bicubic",
        "500x375 JPEGs, antialiased bicubic crop to 224, flip, uint8",
        theirs.crop_and_flip,
        16,
    ),
    workload(
        "imagenet-randaugment",
        "`imagenet-bicubic` with RandAugment and erasing",
        theirs.augment,
        17,
        FEWER_ROWS,
        fewer,
    ),
    workload(
        "imagenet-exact-evaluation",
        "500x375 JPEGs, antialiased bicubic resize to 256, centre crop to 224, normalize",
        theirs.evaluate,
        18,
        FEWER_ROWS,
        fewer,
    ),
    workload(
        "large-photos",
        "JPEGs of 6 to 16 megapixels, decoded at reduced scale, antialiased bicubic crop to 224, flip, uint8",
        theirs.crop_at_reduced_scale,
        19,
        photos.LARGE_ROWS,
        photos.large,
        batch_size=4,
    ),
]
