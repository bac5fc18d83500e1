"""On PYTHONPATH, this takes from our two packages what the system named in $LACKING has not. Libraries keep it all."""

import builtins
import ctypes
import errno
import os
import signal
import sys

LINUX = {"sched_getaffinity", "sched_setaffinity", "prctl"}
POSIX = {
    *("fcntl", "resource", "fork", "wait", "waitpid", "WNOHANG", "killpg", "setsid", "getuid", "uname", "sysconf"),
    *("pread", "preadv", "pwrite", "SIGHUP", "SIGKILL"),
}
LACKING = {"macos": LINUX, "windows": LINUX | POSIX}[os.environ["LACKING"]]


def is_ours(namespace):
    return (namespace.get("__package__") or "").startswith(("tab_bench", "tab_models"))


class Without:
    def __init__(self, whole, **changed):
        vars(self).update(changed, _whole=whole)

    def __getattr__(self, name):
        if name in LACKING:
            raise AttributeError(name)
        return getattr(self._whole, name)


def windows_rename(source, target):
    if os.path.exists(target):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target)
    os.rename(source, target)


def windows_stat(path, *, dir_fd=None):
    assert dir_fd is None
    return os.stat(path)


def hide_kernel_files(event, args):
    if event == "open" and str(args[0]).startswith(("/proc/", "/sys/")):
        frame = sys._getframe(1)
        while frame.f_globals["__name__"].startswith("pathlib"):
            frame = frame.f_back
        if is_ours(frame.f_globals):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), args[0])


def import_less(name, globals=None, *args, real=builtins.__import__, **kwargs):
    if is_ours(globals or {}):
        if name in LACKING:
            raise ModuleNotFoundError(name)
        if name in REDUCED:
            return REDUCED[name]
    return real(name, globals, *args, **kwargs)


REDUCED = {
    "os": Without(os, **({"rename": windows_rename, "stat": windows_stat} if "fork" in LACKING else {})),
    "signal": Without(signal),
    "ctypes": Without(ctypes, CDLL=lambda name: Without(ctypes.CDLL(name))),
}
sys.addaudithook(hide_kernel_files)
builtins.__import__ = import_less
