"""`ttport setup`, and the downloads under it, against a server on the loopback interface."""

import io
import json
import platform
import sys
import tarfile
import threading
import zipfile
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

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
    monkeypatch.setattr(toolchain, "ttnn_python", lambda: Path("python"))
    monkeypatch.setattr(toolchain, "ttnn_version", lambda: "1.0")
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


@pytest.fixture
def wheel(server, tmp_path, monkeypatch):
    """A machine without ttnn, whose uv has this Python and one small wheel, and no network."""
    pytest.importorskip("uv")
    name = f"ttnn-{toolchain.TESTED_TTNN}"
    (tmp_path / "wheels").mkdir()
    with zipfile.ZipFile(path := tmp_path / "wheels" / f"{name}-py3-none-any.whl", "w") as archive:
        for file, text in {
            "ttnn/__init__.py": "",
            f"{name}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: ttnn\nVersion: {toolchain.TESTED_TTNN}\n",
            f"{name}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{name}.dist-info/RECORD": "",
        }.items():
            archive.writestr(file, text)
    for variable, value in {"UV_OFFLINE": 1, "UV_FIND_LINKS": path.parent, "UV_CACHE_DIR": tmp_path / "cache"}.items():
        monkeypatch.setenv(variable, str(value))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    for variable in ("TTPORT_TTNN_PYTHON", "PYTHONPATH"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(installer, "TTNN_PYTHON", "{}.{}".format(*sys.version_info))
    monkeypatch.setattr(installer, "GITHUB", server.url)
    monkeypatch.setattr(installer, "GITHUB_API", server.url)
    monkeypatch.setattr(toolchain, "_own_ttnn", lambda: None)
    monkeypatch.setattr(toolchain, "ttnn_has_wheel", lambda: True)
    return path


def test_ttnns_environment_is_made_once_and_outlives_a_failed_rebuild(wheel, server):
    setup.command(only_ttnn=True)
    python = toolchain.installed_python()
    assert (toolchain.ttnn_python(), toolchain.ttnn_version()) == (python, toolchain.TESTED_TTNN)
    assert server.requests == 0

    wheel.unlink()
    setup.command(only_ttnn=True)
    with pytest.raises(InputError, match="Cannot install ttnn"):
        setup.command(force=True, only_ttnn=True)
    assert list(python.parents[1].glob("lib/*/site-packages/ttnn/__init__.py"))


def test_an_environment_that_lost_its_python_is_made_again(wheel, tmp_path):
    (python := toolchain.installed_python()).parent.mkdir(parents=True)
    python.symlink_to(tmp_path / "uninstalled")
    setup.command(only_ttnn=True)
    assert toolchain.ttnn_python() == python


def test_a_failed_environment_leaves_nothing(wheel, tmp_path):
    wheel.unlink()
    with pytest.raises(InputError, match=r"(?s)Cannot install ttnn.*TTPORT_TTNN_PYTHON.*uv said.*ttnn"):
        setup.command()
    assert kept(tmp_path) == []


def test_no_environment_is_made_where_ttnn_has_no_wheel(wheel, tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "ttnn_has_wheel", lambda: False)
    with pytest.raises(InputError, match="wheels only for x86-64 Linux"):
        setup.command()
    assert kept(tmp_path) == []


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
