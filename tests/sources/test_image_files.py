import io
import os
import shutil
import sys
import unicodedata

import numpy as np
import pytest
import skimage.data
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from loader import config, vision
from loader._core.errors import DataError, DatasetError
from loader._formats.images.manifest import read_manifest
from loader.cache import DatasetCache
from loader.samplers import PKSampler
from loader.sources.image_files import ImageFolderDataset, ManifestDataset
from tests.sources.image_samples import WALLPAPERS, manifest_line, named_files, write
from tests.sources.reading import arrays

FILES = ["Bee/1.jpg", "ant/10.JPG", "ant/2.png", "猫/写真.jpeg"]
ROWS = list(zip(FILES, [0, 1, 1, 2], strict=True))
PHOTO = Image.fromarray(skimage.data.chelsea()[::4, ::4])


def listed(kind, path, **options):
    options = {"num_parallel_workers": 1, "shuffle": None if "sampler" in options else False, **options}
    return [(bytes(image).decode(), label.tolist()) for image, label in arrays(kind(path, **options))]


def encoded(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


@pytest.fixture
def folder(tmp_path):
    return named_files(tmp_path / "images", *FILES)


@pytest.mark.parametrize(
    "folders",
    [
        ["train/cat", "train/dog", "val/cat"],
        ["Training", "Testing"],
        ["annotations", "train2017", "val2017"],
        ["seg_train/sea", "seg_test/sea", "seg_pred", "notes", "plots"],
        ["train/cat", "train/dog"],
    ],
)
def test_the_parent_of_splits_is_refused(tmp_path, folders):
    with pytest.raises(ValueError, match="look like splits") as caught:
        arrays(ImageFolderDataset(named_files(tmp_path, *(f"{name}/1.jpg" for name in folders))))
    train = next(name for name in folders if "train" in name.lower()).partition("/")[0]
    assert f"such as {tmp_path / train}." in str(caught.value)


@pytest.mark.parametrize(
    ("folders", "options"),
    [
        (["bus", "train"], {}),
        (["bus/red", "train/steam"], {}),
        (["bullet_train", "freight_train", "tram"], {}),
        (["contest", "test_tube", "trainer", "valley"], {}),
        (["bus", "car", "ship", "test", "train"], {}),
        (["train/cat", "val/cat"], {"class_indexing": {"train": 0, "val": 1}}),
    ],
)
def test_classes_that_are_named_like_splits_are_not_warned_of(tmp_path, caplog, folders, options):
    ImageFolderDataset(named_files(tmp_path, *(f"{name}/1.jpg" for name in folders)), **options)
    assert caplog.messages == []


def test_rows_classes_and_getters(folder):
    (folder / "猫猫 empty").mkdir()
    assert listed(ImageFolderDataset, folder, num_parallel_workers=2) == ROWS
    dataset = ImageFolderDataset(folder).batch(1)
    assert dataset.get_class_indexing() == {"Bee": 0, "ant": 1, "猫": 2, "猫猫 empty": 3}
    assert (dataset.num_classes(), len(dataset), dataset.get_col_names()) == (4, 4, ["image", "label"])
    assert dataset.output_types() == [np.uint8, np.int32]


def test_litter_is_neither_rows_nor_classes(folder):
    named_files(
        folder, ".DS_Store", "README.md", "cover.jpg", ".ipynb_checkpoints/1.jpg", "__MACOSX/ant/2.png"
    )
    named_files(folder / "ant", "Thumbs.db", "._2.png", "Desktop.ini", "2.png:Zone.Identifier", "boxes.TXT")
    named_files(folder / "Bee", ".ipynb_checkpoints/1-checkpoint.jpg", "@eaDir/1.jpg/thumb.jpg", "Icon\r")
    os.mkfifo(folder / "ant/pipe")
    assert listed(ImageFolderDataset, folder) == ROWS
    assert ImageFolderDataset(folder).num_classes() == 3


def test_links_and_nested_folders(tmp_path):
    root, elsewhere = (
        named_files(tmp_path / "root", "a/deep/er/1.jpg"),
        named_files(tmp_path / "disk", "2.jpg"),
    )
    (root / "b").symlink_to(elsewhere)
    (root / "a/3.jpg").symlink_to(elsewhere / "2.jpg")
    (root / "a/deep/loop").symlink_to(root / "a")
    (root / "a/up").symlink_to(root)
    assert listed(ImageFolderDataset, root) == [("2.jpg", 0), ("a/deep/er/1.jpg", 0), ("2.jpg", 1)]
    (elsewhere / "2.jpg").unlink()
    with pytest.raises(DatasetError, match=r"No such file.*a/3\.jpg"):
        listed(ImageFolderDataset, root)
    elsewhere.rmdir()
    with pytest.raises(DatasetError, match=r"root/b is a link to .*disk, which does not exist"):
        ImageFolderDataset(root)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any bytes as a name")
def test_a_name_that_is_not_utf_8(tmp_path):
    write(tmp_path / "a" / os.fsdecode(b"caf\xe9.jpg"), b"data")
    assert listed(ImageFolderDataset, tmp_path) == [("data", 0)]


def test_extensions_in_any_case_and_spelling(folder):
    named_files(folder, "ant/notes.txt")
    assert listed(ImageFolderDataset, folder, extensions=[".jpg"]) == ROWS[:2]
    assert listed(ImageFolderDataset, folder, extensions=["PNG", "*.txt"]) == [ROWS[2], ("ant/notes.txt", 1)]


def test_class_indexing_selects_and_labels(folder):
    write(folder / unicodedata.normalize("NFD", "é") / "1.jpg", b"accent")
    labels = {"é": 0, "Bee": 7, "absent": 1}
    assert listed(ImageFolderDataset, folder, class_indexing=labels) == [("Bee/1.jpg", 7), ("accent", 0)]
    assert ImageFolderDataset(folder, class_indexing=labels).get_class_indexing() == labels


def test_samplers(folder):
    assert [label for _, label in listed(ImageFolderDataset, folder, sampler=PKSampler(2))] == [
        0,
        0,
        1,
        1,
        2,
        2,
    ]
    assert listed(ImageFolderDataset, folder, num_shards=2, shard_id=1) == ROWS[1::2]


def test_decrypt_gets_the_path(tmp_path):
    write(tmp_path / "a/1.enc", encoded(PHOTO, "PNG")[::-1])

    def decrypt(path):
        with open(path, "rb") as file:
            return file.read()[::-1]

    ((image, _),) = arrays(ImageFolderDataset(tmp_path, decode=True, decrypt=decrypt))
    np.testing.assert_array_equal(image, PHOTO)
    for faulty, cause in ((lambda path: 1 / 0, "ZeroDivisionError"), (str, "decrypt must be bytes")):
        with pytest.raises(DatasetError, match=rf"(?s)Python Call Stack.*{cause}.*1\.enc"):
            listed(ImageFolderDataset, tmp_path, decrypt=faulty)


def test_a_cache_keeps_the_decoded_image(tmp_path):
    path = write(tmp_path / "a/1.png", encoded(PHOTO, "PNG"))
    dataset = ImageFolderDataset(tmp_path, decode=True, cache=DatasetCache(1))
    arrays(dataset)
    path.unlink()
    np.testing.assert_array_equal(arrays(dataset)[0][0], PHOTO)


def test_every_kind_of_image_decodes_to_rgb(tmp_path):
    grey = PHOTO.convert("L")
    colour = {
        "cmyk.jpg": encoded(PHOTO.convert("CMYK"), "JPEG", quality=95),
        "progressive.jpg": encoded(PHOTO, "JPEG", progressive=True, quality=95),
        "png.jpg": encoded(PHOTO, "PNG"),
        "palette.png": encoded(PHOTO.quantize(), "PNG"),
        "alpha.png": encoded(PHOTO.convert("RGBA"), "PNG"),
        "photo.webp": encoded(PHOTO, "WEBP", quality=95),
        "photo.bmp": encoded(PHOTO, "BMP"),
    }
    for name, data in colour.items():
        write(tmp_path / "colour" / name, data)
    write(tmp_path / "grey/grey.jpg", encoded(grey, "JPEG", quality=95))
    write(tmp_path / "grey/16-bit.png", encoded(Image.fromarray(np.array(grey, np.uint16) * 257), "PNG"))
    ((images, labels),) = arrays(ImageFolderDataset(tmp_path, decode=True).batch(9))
    expected = np.array([PHOTO, grey.convert("RGB")], int)[labels]
    assert images.dtype == np.uint8
    assert np.abs(images - expected).mean((1, 2, 3)).max() < 4


def test_real_photographs(tmp_path):
    names = ["Bridge_by_Sander_Klootwijk.jpg", "life_by_Aitzol_Berasategi.jpg"]
    if not (WALLPAPERS / names[0]).exists():
        pytest.skip("needs Debian's lomiri-wallpapers-16.04")
    (tmp_path / "photos").mkdir()
    for name in names:
        shutil.copy(WALLPAPERS / name, tmp_path / "photos")
    dataset = ImageFolderDataset(tmp_path, shuffle=False, decode=True).map(vision.Crop((500, 600), 64))
    for name, (image, _) in zip(names, arrays(dataset), strict=True):
        with Image.open(WALLPAPERS / name) as photo:
            np.testing.assert_allclose(image, np.array(photo.crop((600, 500, 664, 564)), int), atol=2)


def test_decode_fuses_with_the_crop_that_follows(folder):
    crop = vision.RandomResizedCrop(8)
    fused = vision.Decode().fuse(crop).name
    assert f"map({fused})" in ImageFolderDataset(folder, decode=True).map(crop, "image").explain()


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: b"<html>"]
)
def test_a_damaged_image_is_named_and_obeys_the_error_mode(tmp_path, damage):
    data = encoded(PHOTO, "JPEG")
    for name, content in (("1.jpg", data), ("2.jpg", damage(data)), ("3.jpg", data)):
        write(tmp_path / "a" / name, content)
    dataset = ImageFolderDataset(tmp_path, decode=True)
    for pipeline in (dataset, ImageFolderDataset(tmp_path).map(vision.Decode()).batch(3)):
        with pytest.raises(DatasetError, match=r"a/2\.jpg"):
            arrays(pipeline)
    for mode, count in ((config.ErrorSamplesMode.SKIP, 2), (config.ErrorSamplesMode.REPLACE, 3)):
        config.set_error_samples_mode(mode)
        assert len(arrays(dataset)) == count


def test_files_take_no_python_object_each(tmp_path):
    named_files(tmp_path, *(f"a/{n}.jpg" for n in range(2000)))
    before = sys.getallocatedblocks()
    dataset = ImageFolderDataset(tmp_path)
    assert sys.getallocatedblocks() - before < 500
    assert len(dataset) == 2000


@pytest.mark.parametrize(
    ("inside", "options", "error", "cause"),
    [
        ("missing", {}, ValueError, "missing"),
        ("ant", {}, DatasetError, "one folder per class"),
        (".", {"extensions": [".gif"]}, DatasetError, r"extensions \['.gif'\]"),
        (".", {"class_indexing": {"bee": 0}}, DatasetError, r"class_indexing names \['bee'\]"),
        (".", {"class_indexing": {"ant": "0"}}, TypeError, "class_indexing"),
        (".", {"extensions": ".jpg"}, TypeError, "extensions"),
        (".", {"decode": 1}, TypeError, "decode"),
        (".", {"decrypt": "key"}, TypeError, "decrypt"),
    ],
)
def test_bad_folders_and_arguments(folder, inside, options, error, cause):
    with pytest.raises(error, match=cause):
        ImageFolderDataset(folder / inside, **options)


LINES = [
    manifest_line("Bee/1.jpg", "dog"),
    manifest_line("ant/2.png", "猫", "dog", usage="TRAIN"),
    manifest_line("ant/10.JPG", "ant", usage="eval"),
    manifest_line("Bee/1.jpg"),
    manifest_line("猫/写真.jpeg", "cat"),
]
LISTED = [("Bee/1.jpg", 1), ("ant/2.png", [2, 1]), ("猫/写真.jpeg", 0)]


@pytest.fixture
def manifest(folder):
    return write(folder / "images.manifest", "\n".join(LINES).encode())


def test_manifest(manifest):
    assert listed(ManifestDataset, manifest) == LISTED
    assert listed(ManifestDataset, manifest, usage="eval") == [("ant/10.JPG", 3)]  # no class of "train"
    assert listed(ManifestDataset, manifest, sampler=PKSampler(1)) == [LISTED[2], *LISTED[:2]]
    assert listed(ManifestDataset, manifest, class_indexing={"dog": 5}) == [
        ("Bee/1.jpg", 5),
        ("ant/2.png", 5),
    ]
    dataset = ManifestDataset(manifest)
    assert (dataset.num_classes(), dataset.get_class_indexing()) == (3, {"cat": 0, "dog": 1, "猫": 2})


def test_a_manifest_as_windows_saves_it(manifest):
    manifest.write_text("\n\n".join(LINES) + "\n \n", "utf-8-sig", newline="\r\n")
    assert listed(ManifestDataset, manifest) == LISTED


def test_relative_sources_prefer_the_working_folder(manifest, tmp_path, monkeypatch):
    write(tmp_path / "ant/10.JPG", b"here")
    monkeypatch.chdir(tmp_path)
    assert listed(ManifestDataset, manifest, usage="eval") == [("here", 3)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"{", "Invalid JSON at column"),
        (b"[]", "must be of type dict"),
        (b'{"source": "a"}', '"usage" is missing'),
        (b'{"usage": "training"}', "got 'training'"),
        (b'{"usage": "train", "source": "a"}', '"annotation" must be'),
        (b'{"usage": "train", "annotation": [{"name": 3}]}', '"name" must be'),
        (b'{"usage": "train", "annotation": [{"name": "a"}]}', '"source" is missing'),
        (b'{"usage": "caf\xe9"}', "Save the file as UTF-8"),
    ],
)
def test_a_bad_manifest_line_is_named(manifest, line, cause):
    manifest.write_bytes(LINES[0].encode() + b"\n\n" + line)
    with pytest.raises(DatasetError, match=rf"images\.manifest, line 3: .*{cause}"):
        ManifestDataset(manifest)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"usage": "test"}, "usage must be one of"),
        ({"usage": "inference"}, r"It has \['eval', 'train'\]"),
        ({"class_indexing": {"Dog": 0}}, "has a label that is in class_indexing"),
    ],
)
def test_a_manifest_without_rows_says_why(manifest, options, cause):
    with pytest.raises(DatasetError, match=cause):
        ManifestDataset(manifest, **options)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.integers(0, 100),
    st.integers(0, 8),
    st.binary(max_size=4) | st.sampled_from([b"\\ud800", b"\\u0000", b"1"]),
)
def test_any_damage_to_a_manifest_gives_rows_or_a_clear_error(tmp_path_factory, at, removed, inserted):
    data = LINES[0].encode()
    path = write(
        tmp_path_factory.getbasetemp() / "damaged.manifest", data[:at] + inserted + data[at + removed :]
    )
    try:
        assert read_manifest(str(path), "train", {}).label(0) == 0
    except DataError as error:
        assert str(path) in str(error)
