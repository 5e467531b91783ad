import pytest
import torch
from safetensors.torch import save_file
from ttport.common.checkpoints import load_state, read_state
from ttport.common.errors import InputError


def network():
    return torch.nn.Sequential(torch.nn.Conv2d(1, 2, 1), torch.nn.BatchNorm2d(2))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("plain.pt", torch.save),
        ("plain.safetensors", save_file),
        ("wrapped.pth", lambda state, path: torch.save({"epoch": 3, "state_dict": state}, path)),
        ("parallel.pth", lambda state, path: torch.save({f"module.{k}": v for k, v in state.items()}, path)),
        ("bare.pt", lambda state, path: torch.save({k: v for k, v in state.items() if "tracked" not in k}, path)),
    ],
)
def test_usual_checkpoints_load(name, save, tmp_path):
    saved, loaded = network(), network()
    save(saved.state_dict(), tmp_path / name)
    load_state(loaded, read_state(tmp_path / name), tmp_path / name, "it")
    assert torch.equal(loaded[0].weight, saved[0].weight)


def test_code_in_a_checkpoint_is_not_run(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"weight": Marker()}, tmp_path / "code.pt")
    with pytest.raises(InputError, match="never run"):
        read_state(tmp_path / "code.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("name", "save"), [("cut.pt", torch.save), ("cut.safetensors", save_file)])
@pytest.mark.parametrize("length", [0, 100])
def test_truncated(name, save, length, tmp_path):
    path = tmp_path / name
    save(network().state_dict(), path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=f"{name}.*truncated"):
        read_state(path)


def test_not_a_state_dict(tmp_path):
    torch.save([torch.zeros(1)], tmp_path / "list.pt")
    with pytest.raises(InputError, match="does not hold a state dict"):
        read_state(tmp_path / "list.pt")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("0.bias", None, "lacks 1 of 6 tensors, starting with 0.bias"),
        ("2.bias", torch.zeros(2), "too many, starting with 2.bias"),
        ("0.bias", torch.zeros(3), r"0.bias has shape \(3,\), not \(2,\)"),
        ("0.bias", torch.tensor([0, torch.nan]), "0.bias holds NaN"),
        ("1.running_var", torch.tensor([1.0, -1.0]), "negative variance"),
    ],
)
def test_wrong_state(key, value, message, tmp_path):
    state = {k: v for k, v in {**network().state_dict(), key: value}.items() if v is not None}
    with pytest.raises(InputError, match=f"wrong.pt.*{message}"):
        load_state(network(), state, tmp_path / "wrong.pt", "it")
