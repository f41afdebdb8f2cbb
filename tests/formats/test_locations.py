import os
from pathlib import Path

import pytest

from loader._core.urls import shown
from loader._formats.storage.locations import find_files
from tests.formats.corpora import find_corpus_files

NAMES = [
    "d/08.x",
    "d/09.x",
    "d/10.x",
    "d/_own.x",
    "d/_SUCCESS",
    "d/08.x.crc",
    "d/._08.x",
    "d/_temporary/1.x",
    "{1,2}",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d/_temporary").mkdir(parents=True)
    for name in NAMES:
        (tmp_path / name).write_text("data")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("d/{08..10}.x", NAMES[:3]),
        ("d/{10..08}.{x,x}", [name for name in NAMES[2::-1] for _ in "12"]),
        (["d/1*", "d/0{8..9}.x"], ["d/10.x", "d/08.x", "d/09.x"]),
        ("d/**/*", NAMES[:4]),
        ("d/**", NAMES[:4]),
        ("d", NAMES[:4]),
        ("d*", NAMES[:4]),
        ("d/0[89].x", NAMES[:2]),
        ("d/_temporary/*", ["d/_temporary/1.x"]),
        ("d/_SUCCESS", ["d/_SUCCESS"]),
        ("{1,2}", ["{1,2}"]),
    ],
)
def test_names(files, expected):
    assert [os.path.relpath(file.name) for file in find_corpus_files(files)] == expected


@pytest.mark.parametrize(
    ("files", "error", "message"),
    [
        ("d/{08..11}.x", ValueError, "no regular file matches 'd/11.x'"),
        ("d/{0..99999999999}", ValueError, "the limit is 1,000,000"),
        ("{0..9999}{0..9999}", ValueError, "the limit is 1,000,000"),
        ("d/*.crc", ValueError, "no regular file matches"),
        ("", ValueError, "empty name"),
        ({"train": "http://me:SECRET@127.0.0.1/a?b=SECRET"}, TypeError, "got dict (?!.*SECRET)"),
        ([], ValueError, "at least one file"),
        ([3], TypeError, "files"),
        ("simplecache::memory://a", ValueError, "pass cache_dir"),
        ("nowhere://a/b", OSError, "Protocol not known"),
    ],
)
def test_refused(files, error, message):
    with pytest.raises(error, match=message):
        find_corpus_files(files)


def test_a_file_url_finds_what_the_path_does(tmp_path):
    assert [file.name for file in find_corpus_files(f"file://{tmp_path}/d/*")] == [
        f"file://{tmp_path}/{name}" for name in NAMES[:4]
    ]


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://me:p@ss@host/a@b.tar?sig=*#x", "https://host/a@b.tar"),
        ("http://[::1]:80/a.tar?token", "http://[::1]:80/a.tar"),
        ("s3://key:secret@bucket/a?.tar", "s3://bucket/a?.tar"),
        ("az://box/a.tar?sv=1&sig=a/b", "az://box/a.tar"),
    ],
)
def test_what_is_shown_of_a_url(url, name):
    assert shown(url) == name


def make(*names):
    for name in names:
        os.makedirs(os.path.dirname(name), exist_ok=True)
        Path(name).write_text("" if "empty" in name or "_SUCCESS" in name else "data")


def found(files, prefix=""):
    return [each.name.split("/e/")[1] for each in find_files("files", prefix + files, None, [".x"])]


@pytest.fixture(params=["path", "url"])
def prefix(request, tmp_path):
    return f"file://{tmp_path}/" if request.param == "url" else ""


@pytest.mark.parametrize(
    ("names", "files", "expected"),
    [
        (["a[v2]/1.x", "a2/2.x"], "a[v2]/*.x", ["a[v2]/1.x"]),
        (["a[1]-b.x", "a1-b.x"], "a[1]*", ["a[1]-b.x"]),
        (["1.x", "2.x/part-0.x", "2.x/_SUCCESS"], "*.x", ["1.x", "2.x/part-0.x"]),
        (["1.x.gz", "b/2", "1.json", "README.md", "_logs/3.x", ".git/4.x"], "", ["1.x.gz", "b/2"]),
        (["1.y", "README.md"], "", ["1.y"]),
        (["1.x", "empty.x", "_SUCCESS"], "", ["1.x"]),
        (["1-of-2.x", "2-of-2.x"], "*", ["1-of-2.x", "2-of-2.x"]),
        (["00-of-20.x", "01-of-20.x"], "0[01]-of-20.x", ["00-of-20.x", "01-of-20.x"]),
    ],
)
def test_files_as_people_have_them(prefix, names, files, expected):
    make(*(f"e/{name}" for name in names))
    assert found(f"e/{files}", prefix) == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["1.x", "empty.x"], "empty.x' is empty"),
        (["1.x", "2.x.crdownload"], "2.x.crdownload is an unfinished download"),
        (["a-00-of-03.x", "a-02-of-03.x"], "a-01-of-03.x is missing"),
        (["a-00-of-02.x"], "a-01-of-02.x is missing"),
        (["1.x", "_delta_log/0.json"], "is a Delta table"),
    ],
)
@pytest.mark.parametrize("files", ["e", "e/*.x"])
def test_what_would_lose_or_invent_rows_is_refused(prefix, files, names, message):
    make(*(f"e/{name}" for name in names))
    with pytest.raises(ValueError, match=message):
        found(files, prefix)


def test_a_folder_of_several_splits_is_not_mixed_unasked():
    make("e/train/1.x", "e/test/1.x")
    with pytest.raises(ValueError, match="holds the splits"):
        found("e")
    assert found("e/**/*train*") == ["train/1.x"] and len(found("e/*")) == 2


@pytest.mark.parametrize(("target", "message"), [("gone", "a broken link"), (".", "are one folder")])
def test_links_neither_lose_nor_repeat_files(target, message):
    make("e/1.x")
    os.symlink(target, "e/2.x")
    with pytest.raises(ValueError, match=message):
        found("e/*.x")
