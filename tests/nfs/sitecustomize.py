"""On PYTHONPATH, this makes each process an NFS client of the store, as nfs(5) describes under `lookupcache=all`.

A name that was not found stays missing until the client next asks about its folder: when it opens that folder, or
changes it. The real cache also expires, after 30 to 60 s.
"""

import builtins
import errno
import io
import os

STORE = os.environ["TAB_BENCH_DATA_BASE_FOLDER"] + "/"
misses = {}  # by folder
real_stat = os.stat


def is_on_server(path):
    try:
        real_stat(path)
    except OSError:
        return False
    return True


def in_store(path):
    if isinstance(path, str | os.PathLike) and f"{os.path.abspath(path)}/".startswith(STORE):
        return os.path.abspath(path)
    return None


def look_up(path):
    folder = STORE[:-1]
    for name in filter(None, path[len(STORE) :].split("/")):
        if name in misses.get(folder, ()) or not is_on_server(f"{folder}/{name}"):
            misses.setdefault(folder, set()).add(name)
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        folder = f"{folder}/{name}"


def reading(call, opens=False):
    def wrapped(path=".", *args, **kwargs):
        if stored := in_store(path):
            look_up(stored)
            if opens:
                misses.pop(stored, None)
        return call(path, *args, **kwargs)

    return wrapped


def changing(call, n_paths=1):
    def wrapped(*args, **kwargs):
        for stored in filter(None, map(in_store, args[:n_paths])):
            look_up(os.path.dirname(stored))
            misses.pop(os.path.dirname(stored), None)
        return call(*args, **kwargs)

    return wrapped


def open_file(file, mode="r", *args, real=io.open, **kwargs):
    return (reading if "r" in mode else changing)(real)(file, mode, *args, **kwargs)


def open_descriptor(path, flags, *args, real=os.open, **kwargs):
    return (changing(real) if flags & os.O_CREAT else reading(real, opens=True))(path, flags, *args, **kwargs)


builtins.open = io.open = open_file
os.open = open_descriptor
os.stat, os.lstat, os.unlink = reading(os.stat), reading(os.lstat), reading(os.unlink)
os.listdir, os.scandir = reading(os.listdir, opens=True), reading(os.scandir, opens=True)
os.mkdir, os.rename, os.replace = changing(os.mkdir), changing(os.rename, 2), changing(os.replace, 2)
