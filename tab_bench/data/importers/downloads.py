"""Requests with timeouts, bounded retries and progress. A reply counts only once it has been read and understood."""

import hashlib
import json
import re
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import requests
import urllib3
from tqdm import tqdm

from tab_bench import __version__
from tab_bench.errors import InputError, whole_number
from tab_bench.fileio.unpacking import MAX_BYTES

_T = TypeVar("_T")
_BUSY = (408, 429, 500, 502, 503, 504)
_OVERLOADED = "107"  # the only one of OpenML's own errors that passes
_MOST_JSON_BYTES, _LONGEST_WAIT, _LEAST_BYTES_A_SECOND = 200 * 10**6, 60, 1000


class Reply(NamedTuple):
    path: Path
    md5: str
    etag: str
    is_whole: bool  # HTTP vouches for that by a length or by chunks. Without them, a cut looks like the end.


class _PassingError(Exception):
    """Worth another try, perhaps after so many seconds."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


@dataclass(frozen=True)
class Server:
    """`timeout` is how long it may stay silent."""

    address: str
    timeout: float = 20
    retries: int = 3

    def __post_init__(self) -> None:
        if not re.match(r"https?://[^/\s]", self.address):
            raise InputError(
                f"a server is named by its scheme, host and port, as in https://host:443, not {self.address!r}."
            )
        if not 0 < self.timeout < 10**6:
            raise InputError(f"the timeout must be a number of seconds above 0, not {self.timeout}.")
        whole_number("retries", self.retries, 0, 20)
        object.__setattr__(self, "address", self.address.rstrip("/"))

    def json(self, route: str) -> dict[str, Any]:
        return self.fetch(self.address + route, _json_object, most_bytes=_MOST_JSON_BYTES)

    def fetch(self, url: str, read: Callable[[Reply], _T], label: str = "", most_bytes: int = MAX_BYTES) -> _T:
        """Download into a temporary file, and return what `read` makes of it. If that refuses it, try again."""
        attempt = 0
        while True:
            try:
                with tempfile.TemporaryDirectory(prefix="tab-bench-") as folder:
                    reply = self._download(url, Path(folder, "reply"), label, most_bytes)
                    try:
                        return read(reply)
                    except InputError as error:
                        raise _PassingError(str(error).rstrip(".")) from error
            except _PassingError as error:
                if attempt == self.retries or error.wait > _LONGEST_WAIT:
                    raise InputError(
                        f"{url}: {error} (gave up after {attempt + 1} of {self.retries + 1} tries)."
                    ) from error
                time.sleep(max(error.wait, min(2**attempt / 2, _LONGEST_WAIT)))
                attempt += 1

    def _download(self, url: str, path: Path, label: str, most_bytes: int) -> Reply:
        headers, md5 = {"User-Agent": f"tab_bench/{__version__}"}, hashlib.md5(usedforsecurity=False)
        try:
            with (
                requests.get(url, headers=headers, timeout=self.timeout, stream=True) as response,
                open(path, "wb") as file,
            ):
                if response.status_code != 200:
                    raise _refusal(url, response)
                size = response.headers.get("Content-Length", "")
                total, start = int(size) if size.isdecimal() else None, time.monotonic()
                if (total or 0) > most_bytes:
                    raise _too_large(url, most_bytes)
                with tqdm(
                    desc=label, total=total, unit="B", unit_scale=True, delay=2, mininterval=_pace(), leave=False
                ) as bar:
                    while block := response.raw.read1(2**20, decode_content=True):
                        file.write(block)
                        md5.update(block)
                        bar.update(response.raw.tell() - bar.n)
                        if file.tell() > most_bytes:
                            raise _too_large(url, most_bytes)
                        if time.monotonic() - start > 3 * self.timeout + file.tell() / _LEAST_BYTES_A_SECOND:
                            raise _PassingError("the reply only trickles")
                is_whole = total is not None or bool(response.raw.chunked)
                return Reply(path, md5.hexdigest(), response.headers.get("ETag", "").strip('"'), is_whole)
        except (requests.Timeout, urllib3.exceptions.TimeoutError) as error:
            raise _PassingError(f"no answer for {self.timeout:g} s") from error
        except requests.exceptions.SSLError as error:
            raise InputError(f"{url}: the secure connection failed ({error}).") from error
        except requests.ConnectionError as error:
            raise _PassingError(f"no connection to {urlsplit(url).netloc}") from error
        except urllib3.exceptions.HTTPError as error:
            raise _PassingError("the reply was cut or damaged") from error
        except requests.RequestException as error:
            raise InputError(f"{url}: {error}") from error


def listed(value: Any) -> list[Any]:
    """In JSON that was made from XML, an element that occurs once is no list."""
    return value if isinstance(value, list) else [] if value in (None, "") else [value]


def _pace() -> float:
    return 0.1 if sys.stderr.isatty() else 15


def _too_large(url: str, most_bytes: int) -> InputError:
    return InputError(f"{url}: the reply is larger than {most_bytes // 10**6:,} MB, which is the limit.")


def _json_object(reply: Reply) -> dict[str, Any]:
    content = reply.path.read_bytes()
    try:
        return {**json.loads(content)}
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"the reply is not JSON: {_words(content)!r}") from None


def _refusal(url: str, response: requests.Response) -> Exception:
    """Errors come as JSON in two styles, as XML, or as a page."""
    body = response.raw.read(2**16, decode_content=True)
    found = {
        key.decode(): (in_json or in_xml).decode(errors="replace")
        for key, in_json, in_xml in re.findall(
            rb'[":](code|message|detail|additional_information)(?:":\s*"?([^"}]*)|>([^<]+)<)', body
        )
    }
    code, status = found.pop("code", "").strip(" ,"), response.status_code
    said = " ".join(own.strip() for own in found.values())[:300].rstrip(".")
    message = f"{said} (code {code})" if code and said else f"HTTP {status} {said or response.reason}".strip()
    if status in _BUSY or code == _OVERLOADED or (status == 412 and not code):
        wait = response.headers.get("Retry-After", "")
        return _PassingError(message, int(wait) if wait.isdecimal() else 0)
    return InputError(f"{url}: {message}.")


def _words(content: bytes) -> str:
    return " ".join(re.sub(r"<[^<>]*>", " ", content[:2000].decode(errors="replace")).split())[:100]
