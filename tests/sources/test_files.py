import pytest

from loader._core.files import find_files


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "deep").mkdir()
    for name in ["b.rec", "a.rec", "take[1].txt", "._a.rec", "deep/c.rec"]:
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("a.rec", ["a.rec"]),
        (["b.rec", "a.rec"], ["a.rec", "b.rec"]),
        ("*", ["a.rec", "b.rec", "take[1].txt"]),
        ("**/*.rec", ["a.rec", "b.rec", "deep/c.rec"]),
        ("take[1].txt", ["take[1].txt"]),
        (("a.rec", "a.*"), ["a.rec", "a.rec"]),
    ],
)
def test_names_and_patterns_become_sorted_absolute_paths(tmp_path, given, expected):
    assert find_files(given) == [str(tmp_path / name) for name in expected]


def test_order_can_be_kept(tmp_path):
    paths = [tmp_path / "b.rec", tmp_path / "a.rec"]
    assert find_files(paths, sort=False) == list(map(str, paths))


@pytest.mark.parametrize(
    ("given", "kind", "words"),
    [
        (["a.rec", "*.csv"], ValueError, r"no regular file matches '\*.csv'"),
        ("deep", ValueError, r"folder 'deep'.*'deep/\*'"),
        ([], ValueError, "at least one file"),
        ("", ValueError, "empty name"),
        ([3], TypeError, "dataset_files must be a str or a path"),
        (b"a.rec", TypeError, "dataset_files must be a str or a path"),
    ],
)
def test_bad_names_are_explained(given, kind, words):
    with pytest.raises(kind, match=words):
        find_files(given)
