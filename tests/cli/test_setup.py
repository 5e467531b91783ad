"""`ttport setup`, and the downloads under it, against a server on the loopback interface."""

import io
import json
import platform
import tarfile
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from ttport.cli import setup
from ttport.common import installer, toolchain
from ttport.common.downloads import fetch, published
from ttport.common.errors import InputError

RELEASE = f"tags/{installer.TESTED_SIMULATOR}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        body = next((body for name, body in self.server.files.items() if self.path.endswith(name)), None)
        if body is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body[: self.server.cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TTPORT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.cut, server.requests = {}, None, 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def releases(server, tmp_path, monkeypatch):
    """A bare machine with the files of a ttnn wheel, and the releases that they name."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:xz") as tar:
        compiler = tarfile.TarInfo("sfpi/compiler/bin/riscv-tt-elf-g++")
        compiler.mode = 0o755
        tar.addfile(compiler)
    simulators = {"libttsim_wh.so": b"wormhole", "libttsim_bh.so": b"blackhole"}
    assets = [{"name": name, "digest": f"sha256:{sha256(body).hexdigest()}"} for name, body in simulators.items()]
    server.files |= {**simulators, RELEASE: json.dumps({"assets": assets}).encode()}

    root, listing = tmp_path / "ttnn", "sfpi_version='1.2.3'\n"
    for build in (f"{platform.machine()}_debian", f"{platform.machine()}_fedora"):
        server.files[f"/sfpi/releases/download/1.2.3/sfpi_1.2.3_{build}.txz"] = archive.getvalue()
        listing += f"sfpi_{build}_txz_hash='{sha256(archive.getvalue()).hexdigest()}'\n"
    for name, text in {
        "runtime/hw/firmware": "firmware",
        "tt_metal/sfpi-version": listing,
        "tt_metal/soc_descriptors/wormhole_b0_80_arch.yaml": "wormhole",
        "tt_metal/soc_descriptors/blackhole_140_arch.yaml": "blackhole",
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)

    monkeypatch.delenv("TT_METAL_SIMULATOR", raising=False)
    monkeypatch.setattr(toolchain, "ttnn_root", lambda: root)
    monkeypatch.setattr(toolchain, "SYSTEM_SFPI", tmp_path / "none")
    monkeypatch.setattr(installer, "GITHUB", server.url)
    monkeypatch.setattr(installer, "GITHUB_API", server.url)
    return server


def kept(tmp_path):
    return [path for path in (tmp_path / "home").rglob("*") if path.is_file()]


def test_setup_installs_once(releases, tmp_path):
    setup.command()
    mirror = tmp_path / toolchain.sfpi_environment()["TT_METAL_RUNTIME_ROOT"]
    assert (mirror / "runtime/sfpi/compiler/bin/riscv-tt-elf-g++").stat().st_mode & 0o100
    assert (mirror / "runtime/hw/firmware").is_file() and (mirror / "tt_metal/sfpi-version").is_file()
    assert not (tmp_path / "ttnn/runtime/sfpi").exists()
    for arch, text in (("wormhole_b0", "wormhole"), ("blackhole", "blackhole")):
        library = toolchain.simulator_library(arch)
        assert library.read_text() == library.with_name("soc_descriptor.yaml").read_text() == text

    requests = releases.requests
    setup.command()
    assert releases.requests == requests
    setup.command(force=True)
    assert releases.requests == 2 * requests
    assert (mirror / "runtime/hw/firmware").is_file()


def test_a_wrong_sfpi_is_not_installed(releases, tmp_path):
    releases.files = dict.fromkeys(releases.files, b"something else")
    with pytest.raises(InputError, match="SHA-256"):
        setup.command()
    assert kept(tmp_path) == []


@pytest.mark.parametrize(
    ("name", "body", "message"),
    [
        ("libttsim_wh.so", b"something else", "not the published"),
        (RELEASE, b'{"assets": [{"name": "libttsim_wh.so", "digest": null}]}', "gives no SHA-256"),
        (RELEASE, None, "404"),
    ],
)
def test_an_unchecked_simulator_is_not_installed(name, body, message, releases):
    releases.files[name] = body
    with pytest.raises(InputError, match=message):
        setup.command()
    assert toolchain.simulator_library("wormhole_b0") is None


def test_without_ttnn(releases, monkeypatch):
    monkeypatch.setattr(toolchain, "ttnn_root", lambda: None)
    with pytest.raises(InputError, match="ttnn is not installed"):
        setup.command()


def test_a_download_is_kept_and_repaired(server, tmp_path):
    server.files["w.pt"] = b"weights"
    arguments = f"{server.url}/w.pt", sha256(b"weights").hexdigest()[:8], tmp_path
    assert fetch(*arguments) == fetch(*arguments) and server.requests == 1
    (tmp_path / "w.pt").write_bytes(b"damaged")
    assert fetch(*arguments).read_bytes() == b"weights"


@pytest.mark.parametrize(("name", "cut", "message"), [("w.pt", 3, "broke off"), ("other.pt", None, "404 Not Found")])
def test_a_failed_download_leaves_nothing(name, cut, message, server, tmp_path):
    server.files["w.pt"], server.cut = b"weights", cut
    with pytest.raises(InputError, match=f"Cannot download.*{name}.*{message}"):
        fetch(f"{server.url}/{name}", sha256(b"weights").hexdigest(), tmp_path / "home")
    assert kept(tmp_path) == []


@pytest.mark.parametrize("name", ["unet", "yolov4", "yolov4-tiny"])
def test_published_weights_are_checked(name, server, tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.HTTPDownloader", lambda **_: lambda url, path, _: path.write_text("something else"))
    with pytest.raises(InputError, match=f"{name}.*not the published [0-9a-f]{{8}}"):
        published(name)
    assert kept(tmp_path) == []
