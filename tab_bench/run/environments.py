"""An algorithm's own Python environment: one that uv builds from requirements, or one that exists.

tab_bench is never installed there. Its two packages are lent, and nothing else of the runner's environment is.
"""

import ast
import hashlib
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from tab_bench.errors import InputError
from tab_bench.fileio.atomic import staged_folder
from tab_bench.fileio.store_files import canonical, digest
from tab_bench.options import NameList, checked

# All that a worker needs. The versions are as loose as they can be, since each may clash with a model's.
WORKER_NEEDS = (
    *("cloudpickle", "msgpack>=1.0", "numpy>=1.25", "pandas>=2.0", "psutil"),
    *("pyarrow>=12", "pyyaml", "scikit-learn>=1.3"),
)
_NEED_OF_NUMPY_1 = "pyarrow<26"  # later ones refuse it as they are imported, but do not declare that
_OLDEST_PYTHON = [3, 11]
_LENT = Path(__file__).with_name("lent")
_ANSWER_SECONDS = 120
_ABANDONED_SECONDS = 24 * 3600  # no build takes so long
_MOST_REASON_CHARACTERS = 1500
# Any Python can run this, however old. Of two packages with one name, the first on the path counts.
_SURVEY = """
import json, sys
packages = {}
if sys.version_info >= (3, 11):
    from importlib.metadata import distributions
    for found in distributions():
        about = found.metadata
        if about and "Name" in about and "Version" in about:
            packages.setdefault(about["Name"], about["Version"])
print(json.dumps([sys.version_info[:2], packages]))
"""


@dataclass(frozen=True)
class Environment:
    """What an algorithm asks for: `requires` or `python`."""

    requires: tuple[str, ...] = ()
    python: str | None = None
    # What the algorithm's identity says of it. Paths are as they were typed, so that a project can move.
    identity: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, requires: Any, python: Any, folder: Path = Path()) -> "Environment | None":
        """Check what the user gave, whose paths are relative to `folder`. With neither, jobs run in our own."""
        if requires is not None and python is not None:
            raise InputError("requires builds an environment, and python names one that exists. Give one of the two.")
        if python is not None:
            if not isinstance(python, str | os.PathLike) or not str(python).strip():
                raise InputError(f"python must be the path of an environment's Python, got {python!r}.")
            # Links are not followed: that of a virtual environment leads out of it.
            path = os.path.abspath(folder / os.path.expanduser(python))
            return cls(python=path, identity={"(python)": Path(python).as_posix()})
        if requires is None:
            return None
        by_name = dict(_requirement(text, folder) for text in checked("requires", requires, NameList))
        if not by_name:
            raise InputError("requires is an empty list. Leave it out to run in the environment of tab_bench.")
        return cls(tuple(sorted(by_name.values())), identity={"(requires)": sorted(by_name)})

    def interpreter(self) -> "Interpreter":
        """Build the environment unless it is there, and see that it can be a worker's."""
        python = _python_at(self.python) if self.python else _built(self.requires)
        return Interpreter(python, list(self.requires), _packages_of(python), _users_import_path())


@dataclass(frozen=True)
class Interpreter:
    """An environment as it is on this machine. Its fields are plain data, and travel with each job."""

    python: str
    requires: list[str]  # empty unless we have built it
    packages: dict[str, str]  # each one's version
    import_path: list[str]  # the user's own folders

    def on_this_machine(self) -> "Interpreter":
        """Return the same for another node. One that we build gets the very same versions, whatever is newest now."""
        if not self.requires:
            return replace(self, packages=_packages_of(_python_at(self.python)))
        python = _python_in(_cache_folder(self.requires))
        if not (os.path.exists(python) and _packages_of(python) == self.packages):
            python = _built([*self.requires, *(f"{name}=={version}" for name, version in self.packages.items())])
        return replace(self, python=python, packages=_packages_of(python))

    def variables(self, others: Mapping[str, str]) -> dict[str, str]:
        """Return the environment variables of its workers."""
        return {
            **_without_our_paths(others),
            "PYTHONPATH": os.pathsep.join([str(_LENT), *self.import_path]),
            "PATH": os.pathsep.join([os.path.dirname(self.python), others.get("PATH", os.defpath)]),
        }

    def advice_for_lacking_module(self) -> str:
        if self.requires:
            return "Add its package to `requires`: nothing else is in the algorithm's environment."
        return f"Install its package for {self.python}."


def _requirement(text: str, folder: Path) -> tuple[str, str]:
    """Return one spelling for the identity, and one for uv. Each begins with a package's name, so none is an option."""
    from packaging.requirements import Requirement  # here, since workers have no such library
    from packaging.utils import canonicalize_name, parse_wheel_filename

    try:
        if text.endswith(".whl") and not re.search(r"@ *[\w+]+://", text):
            wheel = Path(os.path.abspath(folder / os.path.expanduser(text)))
            name = parse_wheel_filename(wheel.name)[0]
            with open(wheel, "rb") as file:  # a wheel that was built anew is another requirement
                content = f"#sha256={hashlib.file_digest(file, 'sha256').hexdigest()}"
            return f"{wheel.name}{content}", f"{name} @ {wheel.as_uri()}{content}"
        requirement = Requirement(text)
    except OSError as error:
        raise InputError(f"requires: cannot read {text!r}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(
            f"requires: {text!r} is no requirement. Give each as `name`, `name==1.5`, `name @ URL` or the path of a "
            "wheel. Options, such as an index, belong in uv's own settings."
        ) from error
    requirement.name = canonicalize_name(requirement.name)
    return str(requirement), str(requirement)


# Building


def _cache_folder(requires: Sequence[str]) -> Path:
    """It lies outside the store, which must hold nothing that runs. Machines that differ may share a home."""
    base = [os.path.realpath(sys.executable), platform.python_version(), platform.machine(), platform.libc_ver()]
    key = digest(canonical([base, WORKER_NEEDS, requires]).encode())
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tab_bench/environments", key).absolute()


def _built(requires: Sequence[str]) -> str:
    """Return the Python of the cached environment. It is built under a hidden name, and the first to finish wins."""
    folder = _cache_folder(requires)
    if folder.exists():
        return _python_in(folder)
    if sys.stderr.isatty():
        print(f"Building an environment for {', '.join(requires)}. Later runs use it again.", file=sys.stderr)
    _remove_abandoned_builds(folder.parent)
    try:
        with staged_folder(folder) as staged:
            _uv("venv", "--relocatable", "--no-project", "--python", sys.executable, str(staged))
            _install(_python_in(staged), requires)
    except OSError as error:
        raise InputError(
            f"cannot build its environment in {folder.parent}: {error.strerror or error}. "
            "Set XDG_CACHE_HOME to choose another place."
        ) from error
    return _python_in(folder)


def _install(python: str, requires: Sequence[str]) -> None:
    # Workers write no bytecode, so without it each would compile its libraries as it starts.
    command = ("pip", "install", "--python", python, "--no-system", "--compile-bytecode", "--requirements", "-")
    ours = "\n".join([*_index_of_pip(), *WORKER_NEEDS])
    _uv(*command, "--", *requires, stdin=ours)
    lacking = _lacking_in(_survey(python))
    if lacking:  # one need shows only once numpy's version is settled
        _uv(*command, "--", *requires, *lacking, stdin=ours)


def _uv(*arguments: str, stdin: str = "") -> None:
    from uv import find_uv_bin

    command = [find_uv_bin(), "--quiet", "--color", "never", "--no-python-downloads", *arguments]
    variables = _without_our_paths(os.environ)
    done = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", errors="replace", env=variables)
    if done.returncode:
        reason = " ".join(done.stderr.split()).removeprefix("error: ") or f"it ended with code {done.returncode}."
        if len(reason) > _MOST_REASON_CHARACTERS:  # a compiler's output, whose start and end say the most
            reason = f"{reason[: _MOST_REASON_CHARACTERS // 2]} ... {reason[-_MOST_REASON_CHARACTERS // 2 :]}"
        raise InputError(f"uv cannot build its environment: {reason}")


def _index_of_pip() -> list[str]:
    """Return the line that names pip's index, if one is set. uv's own settings go before such a line.

    uv does not read pip's, and so would take the name of a private package to the public index.
    """
    url = os.environ.get("PIP_INDEX_URL") or _configured_index_of_pip()
    return [f"--index-url {url}"] if url else []


def _configured_index_of_pip() -> str:
    command = [sys.executable, "-I", "-m", "pip", "config", "list"]
    listed = subprocess.run(command, capture_output=True, text=True).stdout
    by_section = dict(re.findall(r"^(global|install)\.index-url=(.+)$", listed, re.MULTILINE))
    return ast.literal_eval(by_section.get("install") or by_section.get("global") or "''")


def _remove_abandoned_builds(cache_folder: Path) -> None:
    for staging in cache_folder.glob(".*"):
        with suppress(OSError):
            if time.time() - staging.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(staging)


# Looking at an environment


def _python_in(folder: str | Path) -> str:
    scripts = sysconfig.get_path("scripts", "venv", vars={"base": str(folder)})
    return os.path.join(scripts, f"python{sysconfig.get_config_var('EXE')}")


def _python_at(path: str) -> str:
    """Return the Python that the user means, who may have named its environment's folder."""
    python = _python_in(path) if os.path.isdir(path) else path
    if not os.path.isfile(python):
        raise InputError(f"python: there is no file {python}. Give the path of an environment, or of its Python.")
    return python


def _packages_of(python: str) -> dict[str, str]:
    """Return the version of each installed package. Refuse a Python that cannot be a worker."""
    packages = _survey(python)
    lacking = _lacking_in(packages)
    if lacking:
        advice = _advice_to_rebuild(python) or f"Run: {shlex.join([python, '-m', 'pip', 'install', *lacking])}"
        raise InputError(f"{python} lacks {', '.join(lacking)}, which a worker needs. {advice}")
    return packages


def _survey(python: str) -> dict[str, str]:
    from packaging.utils import canonicalize_name

    try:
        answer = subprocess.run(
            [python, "-B", "-c", _SURVEY],
            cwd=_LENT,  # the working folder might hold packages, or a `json.py`
            env=_without_our_paths(os.environ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_ANSWER_SECONDS,
            check=True,
        )
        version, found = json.loads(answer.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError, TypeError) as error:
        advice = _advice_to_rebuild(python) or "Give the path of an environment, or of its Python."
        raise InputError(f"{python} is no Python that works. {advice}") from error
    if version < _OLDEST_PYTHON:
        theirs, oldest = (".".join(map(str, numbers)) for numbers in (version, _OLDEST_PYTHON))
        raise InputError(f"{python} is Python {theirs}, and a worker needs {oldest} or later.")
    return {str(canonicalize_name(name)): found[name] for name in sorted(found, key=str.lower)}


def _lacking_in(packages: Mapping[str, str]) -> list[str]:
    from packaging.requirements import Requirement

    needs = [*WORKER_NEEDS, _NEED_OF_NUMPY_1] if packages.get("numpy", "").startswith("1.") else WORKER_NEEDS
    return [
        str(need)
        for need in map(Requirement, needs)
        if need.name not in packages or not need.specifier.contains(packages[need.name], prereleases=True)
    ]


def _advice_to_rebuild(python: str) -> str | None:
    folder = Path(python).parent.parent
    return f"Delete {folder}, and it is built again." if folder.parent == _cache_folder([]).parent else None


# Keeping our libraries out


def _without_our_paths(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")}


def _users_import_path() -> list[str]:
    """Return the entries of `sys.path` that neither belong to our environment nor hold installed packages."""
    entries = [os.path.abspath(entry) for entry in sys.path]
    for entry in _path_of_our_environment():
        with suppress(ValueError):
            entries.remove(entry)  # only once: the folder of an editable install may be that of the spec too
    return [entry for entry in dict.fromkeys(entries) if not _holds_libraries(Path(entry))]


@cache
def _path_of_our_environment() -> list[str]:
    """Return the `sys.path` of a fresh start: the standard library, site-packages, and editable installs."""
    command = [sys.executable, "-E", "-P", "-B", "-c", "import json, sys; print(json.dumps(sys.path))"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])


def _holds_libraries(folder: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(folder.parts) or any(folder.glob("*.dist-info"))
