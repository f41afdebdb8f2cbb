import multiprocessing
import os
import resource
import signal

from loader._formats.storage.disk_cache import DiskCache

KEY = "0" * 32


def write(cache, number, size=1000):
    cache.write(KEY, (number, number + size), bytes([number]) * size)


def held(cache, size=1000):
    found = {n: cache.read(KEY, (n, n + size), [(n, n + size)]) for n in range(200)}
    assert all(data in (None, [bytes([n]) * size]) for n, data in found.items())
    return [n for n, data in found.items() if data]


def used(folder):
    return sum(path.stat().st_size for path in folder.glob(f"{KEY}*"))


def age(folder):
    for path in folder.iterdir():
        os.utime(path, (1, 1))


def exit_codes(*functions):
    children = [multiprocessing.get_context("fork").Process(target=function) for function in functions]
    for child in children:
        child.start()
    for child in children:
        child.join()
    return [child.exitcode for child in children]


def test_a_full_cache_keeps_what_is_in_use_and_drops_what_older_runs_left(tmp_path, caplog):
    (tmp_path / "notes.txt").write_bytes(bytes(9000))
    cache = DiskCache(str(tmp_path), 3500)
    for number in range(6):
        write(cache, number)
    assert held(cache) == [0, 1, 2]
    assert caplog.text.count("has reached its cache_limit") == 1
    age(tmp_path)
    later = DiskCache(str(tmp_path), 3500)
    assert later.read(KEY, (0, 1000), [(10, 12)]) == [b"\0\0"]
    for number in range(10, 16):
        write(later, number)
    assert held(later) == [0, 10, 11] and (tmp_path / "notes.txt").exists()


def test_processes_share_one_limit(tmp_path):
    cache = DiskCache(str(tmp_path), 30_000)
    writers = [
        lambda first=first: [write(cache, n) for n in range(first, first + 40)] for first in (0, 0, 50, 100)
    ]
    assert exit_codes(*writers) == [0] * 4
    assert len(held(cache)) >= 28 and used(tmp_path) <= 30_000


def test_a_kill_leaves_no_entry_and_its_room_comes_back(tmp_path):
    def killed_while_writing():
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        write(DiskCache(str(tmp_path), 1500), 1)

    assert exit_codes(killed_while_writing) == [-signal.SIGKILL]
    age(tmp_path)
    cache = DiskCache(str(tmp_path), 1500)
    assert (held(cache), used(tmp_path)) == ([], 1000)
    write(cache, 2)
    assert (held(cache), used(tmp_path)) == ([2], 1000)


def test_a_disk_without_room_leaves_nothing(tmp_path):
    def without_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        write(DiskCache(str(tmp_path), None), 1)

    assert exit_codes(without_room) == [0]
    assert used(tmp_path) == 0
