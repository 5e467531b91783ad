"""Hash-checked downloads."""

import sys
from importlib.resources import files
from pathlib import Path

import pooch
import requests
import tomlkit

from .errors import InputError
from .files import atomic, home


def _listed(name: str) -> dict[str, str]:
    return tomlkit.parse(files("ttport.weights").joinpath("published.toml").read_text("utf-8")).unwrap()[name]


def published(name: str) -> Path:
    """The published checkpoint `name` of `weights/published.toml`, downloaded on first use."""
    entry = _listed(name)
    return fetch(entry["url"], entry["sha256"], home() / "downloads")


def is_published(name: str, path: Path) -> bool:
    return pooch.file_hash(path).startswith(_listed(name)["sha256"])


def fetch(url: str, sha256: str, folder: Path) -> Path:
    """The file at `url`, kept in `folder`. Its SHA-256 must start with `sha256`; a damaged copy is fetched again."""
    path = folder / url.rsplit("/", 1)[-1]
    if path.is_file() and pooch.file_hash(path).startswith(sha256):
        return path
    print(f"Downloading {url}", file=sys.stderr)
    with atomic(path) as scratch:
        try:
            pooch.HTTPDownloader(chunk_size=1 << 20, timeout=30)(url, scratch, None)
        except requests.RequestException as error:
            raise InputError(
                f"Cannot download {url}: {explain(error)}. Try again, or fetch it elsewhere and save it as {path}."
            ) from error
        found = pooch.file_hash(scratch)
        if not found.startswith(sha256):
            raise InputError(f"Discarded {url}: its SHA-256 is {found}, not the published {sha256}.")
    return path


def explain(error: requests.RequestException) -> str:
    """Why a request failed, in a few words: the library's own text runs to several lines."""
    if error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the transfer broke off"
    return f"no answer from the server ({type(error).__name__})"
