"""Plans and reports that release 0.1.0 wrote, in format 1, still open and mean the same."""

import json
from pathlib import Path

import tomlkit
from ttport.cli.networks import load_network
from ttport.common.pcc.changes import changes
from ttport.common.pcc.report import read_report, write_report
from ttport.common.plans.plan import read_plan, write_plan
from ttport.common.settings import Settings

FILES = Path(__file__).with_name("released")


def ported(plan, size):
    return load_network("unet", None, size, 1).port(Settings("emulator", plan=plan, min_pcc=None))


def test_every_key_of_a_plan_is_kept():
    layers = ported(FILES / "unet_shipped.toml", None).plan.layers
    stored = tomlkit.parse((FILES / "unet_shipped.toml").read_text()).unwrap()["layers"]
    assert list(layers) == list(stored)
    assert all(row.items() <= layers[name].given().items() for name, row in stored.items())


def test_ttnn_gets_the_block_that_it_got_then(tmp_path):
    """Format 1 counted this block's 128 pixels as 32, since they are folded by 4."""
    write_plan(read_plan(FILES / "unet_folded.toml"), tmp_path / "again.toml")
    for plan in (FILES / "unet_folded.toml", tmp_path / "again.toml"):
        unet = ported(plan, "32x64")
        (conv,) = (
            line.instruction.window
            for line in unet.program.frame
            if line.layer == "encoder1.enc1conv2" and hasattr(line.instruction, "window")
        )
        assert (conv.block_h * 32, conv.geometry.stride) == (32, (1, 4))
        assert unet.plan.layers["encoder1.enc1conv2"].act_block_h == 128


def test_act_block_h_alone_still_asks_for_ttnns_conv(tmp_path):
    for number, kernel in ((1, "ttnn"), (2, "direct")):
        (tmp_path / "plan.toml").write_text(
            f'format = {number}\n[layers]\n"encoder2.enc2conv1" = {{ act_block_h = 32 }}'
        )
        assert ported(tmp_path / "plan.toml", "32x64").plan.layers["encoder2.enc2conv1"].kernel == kernel


def test_a_report_opens_whole_and_has_the_rows_of_the_same_plan_today(tmp_path):
    stored, old = json.loads((FILES / "unet_folded.json").read_text()), read_report(FILES / "unet_folded.json")
    for before, after in zip(stored["ops"], old.model_dump(mode="json")["ops"], strict=True):
        assert all(after[key] == value for key, value in before.items() if key != "row")
    new = ported(FILES / "unet_folded.toml", "32x64").compare()
    assert all(op.row.items() <= new[op.name].row.items() for op in old.ops)
    write_report(old, tmp_path / "again.json")
    assert changes(old, read_report(tmp_path / "again.json")) == []
