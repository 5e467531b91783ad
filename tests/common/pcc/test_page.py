"""report.html in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
import torch
from torch import nn
from ttport import port
from ttport.common.pcc.page import write_page

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --dump-dom"
)
MARKUP = '</title></td><b id="made">"&amp;{{ 1 }}'
# Runs after the page has loaded, and leaves what it saw in the title.
VISIT = """<script>addEventListener("load", () => {
  const all = selector => [...document.querySelectorAll(selector)];
  const names = () => all("#ops tbody tr").map(row => row.cells[1].textContent);
  const sorted = title => (all("#ops button").find(button => button.textContent === title).click(), names());
  document.title = JSON.stringify({
    names: names(), ascending: sorted("Local error"), descending: sorted("Local error"), again: sorted("#"),
    made: all("#made").length, finding: all("#finding")[0].textContent, changes: all("#changes")[0].textContent,
    points: all("polyline").map(line => line.points.length), widths: all("img").map(image => image.naturalWidth),
    links: all("#curves a").map(link => document.querySelector(link.href.baseVal).cells[1].textContent),
    addresses: all("[src], [href]").map(node => (node.getAttribute("src") ?? node.getAttribute("href")).slice(0, 5)),
  });
});</script>"""

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")


@pytest.fixture(scope="module")
def visit(planted, tmp_path_factory):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(8, 16, 3), nn.MaxPool2d(3, 1, 1))
    network.add_module(MARKUP, nn.MaxPool2d(2))
    ported = port(network, (torch.randn(1, 8, 14, 22),), backend="emulator")
    report = planted(ported, MARKUP, lambda x: (12 * x).index_fill(3, torch.tensor(0), torch.nan)).compare()
    folder = tmp_path_factory.mktemp("page")
    write_page(report, page := folder / "report.html", against=ported.compare())
    page.write_text(page.read_text(encoding="utf-8") + VISIT, encoding="utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [CHROMIUM, *FLAGS.split(), *as_root, f"--user-data-dir={folder / 'profile'}", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return report, json.loads(html.unescape(re.search("<title>(.*?)</title>", shown)[1]))


def test_names_stay_text(visit):
    _, seen = visit
    assert seen["names"] == ["input", "0", "1", MARKUP]
    assert seen["finding"].startswith(f"{MARKUP} is a wrong kernel")
    assert MARKUP in seen["changes"]
    assert seen["made"] == 0


def test_the_table_sorts_by_value_both_ways(visit):
    report, seen = visit
    by_error = [op.name for op in sorted(report.ops, key=lambda op: op.local_error)]
    assert (seen["ascending"], seen["descending"], seen["again"]) == (by_error, by_error[::-1], seen["names"])
    assert by_error != seen["names"]


def test_curves_and_maps_are_drawn_from_the_file_alone(visit):
    _, seen = visit
    assert seen["points"] == [4, 4, 4]
    assert seen["links"] == seen["names"]
    assert seen["widths"][:2] == [10, 16]
    assert all(seen["widths"])
    assert all(address.startswith(("data:", "#")) for address in seen["addresses"])
