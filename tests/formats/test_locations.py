import os

import pytest

from loader._formats.storage.locations import find_corpus_files
from loader._formats.storage.urls import is_pattern, shown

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
        (tmp_path / name).touch()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("d/{08..10}.x", NAMES[:3]),
        ("d/{10..08}.{x,x}", [name for name in NAMES[2::-1] for _ in "12"]),
        (["d/1*", "d/0{8..9}.x"], ["d/10.x", "d/08.x", "d/09.x"]),
        ("d/**/*", NAMES[:4]),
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
        ("d/*.crc", ValueError, "only files that hold no data"),
        ("d", ValueError, "names the folder"),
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
    ("url", "name", "has_wildcard"),
    [
        ("https://me:p@ss@host/a@b.tar?sig=*#x", "https://host/a@b.tar", False),
        ("http://[::1]:80/a.tar?token", "http://[::1]:80/a.tar", False),
        ("s3://key:secret@bucket/a?.tar", "s3://bucket/a?.tar", True),
        ("az://box/a.tar?sv=1&sig=a/b", "az://box/a.tar", False),
    ],
)
def test_what_is_shown_of_a_url(url, name, has_wildcard):
    assert (shown(url), is_pattern(url)) == (name, has_wildcard)
