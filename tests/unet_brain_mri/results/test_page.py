"""index.html in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --dump-dom --virtual-time-budget=20000"
)
MARKUP = "<b id=made>a&amp; #1 %20?"
VISIT = """<script>addEventListener("load", async () => {
  const get = id => document.getElementById(id), seen = [];
  const press = key => dispatchEvent(new KeyboardEvent("keydown", { key }));
  const look = async () => {
    await new Promise(done => get("slice").complete ? done() : (get("slice").onload = get("slice").onerror = done));
    seen.push([get("name").textContent, get("where").textContent, get("slice").naturalWidth]);
  };
  await look();
  press("ArrowRight"); await look();
  press("ArrowDown"); await look();
  press("ArrowDown"); get("previous").click(); await look();
  document.querySelector(".about:not([hidden]) [data-slice]").click(); await look();
  [...document.querySelectorAll("th button")].find(button => button.textContent === "Voxels").click();
  const order = [...get("cases").tBodies[0].rows].map(row => row.cells[0].textContent);
  document.title = JSON.stringify({ seen, order, made: get("made"), errors: get("errors").textContent });
});</script>"""


def browse(page, script):
    """What `script` leaves in the page's title."""
    page.write_text(page.read_text(encoding="utf-8") + script, encoding="utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [CHROMIUM, *FLAGS.split(), *as_root, f"--user-data-dir={page.with_name('profile')}", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", shown)[1]))


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
def test_the_page_pages_through_cases_and_slices(run_segment, marks_bright, head, save, tmp_path):
    flair = head.flair.copy()
    flair[2, 30:40, 12:32] += 1000  # The page opens a case on its slice with most tumour.
    save.nifti(flair, tmp_path / "in" / f"{MARKUP}.nii")
    save.nifti(np.roll(flair, 4, axis=0)[:10, :, :48], tmp_path / "in" / "b.nii")
    (tmp_path / "in" / f"z{MARKUP}.nii").write_text("damaged")
    page = browse(run_segment(tmp_path / "in", "--no-post-process").out / "index.html", VISIT)
    assert page["seen"] == [
        [MARKUP, "Slice 3 of 16", 64],
        [MARKUP, "Slice 4 of 16", 64],
        ["b", "Slice 7 of 10", 48],
        [MARKUP, "Slice 3 of 16", 64],
        [MARKUP, "Slice 5 of 16", 64],
    ]
    assert page["order"] == ["b", MARKUP] and page["made"] is None and f"z{MARKUP}.nii is not" in page["errors"]
