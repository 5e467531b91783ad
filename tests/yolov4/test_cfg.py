"""Networks from `.cfg` files."""

import numpy as np
import pytest
import torch
import ttport
from darknet_cfgs import FAMILY, Cfg, small
from PIL import Image
from ttport.cli.networks import load_network
from ttport.common.errors import InputError
from ttport.common.metrics import pcc
from ttport.common.settings import Settings
from ttport.yolov4.boxes import Nms
from ttport.yolov4.darknet.formats import skeleton
from ttport.yolov4.darknet.network import Darknet, build
from ttport.yolov4.decode import Scale, flatten
from ttport.yolov4.device import TtYolov4, recipe
from ttport.yolov4.media.framing import Framing
from ttport.yolov4.media.samples import bundled, sample_input
from ttport.yolov4.reference import MODELS
from ttport.yolov4.weights import load_yolo

SCALED = {"new_coords": 1, "scale_x_y": 2}


@pytest.fixture
def built(tmp_path):
    def from_text(text):
        (tmp_path / "own.cfg").write_bytes(text if isinstance(text, bytes) else text.encode())
        with torch.device("meta"):
            return build(tmp_path / "own.cfg")

    return from_text


def assert_matches_opencv(weights):
    cv2 = pytest.importorskip("cv2")
    network = load_yolo(weights=weights)
    x = sample_input(bundled("coffee.jpg"), network.framing())
    with torch.no_grad():
        boxes, scores = flatten(network(x))
    oracle = cv2.dnn.readNetFromDarknet(str(network.cfg), str(weights))
    oracle.setInput(x.numpy())
    rows = np.concatenate(sorted(oracle.forward(oracle.getUnconnectedOutLayersNames()), key=len, reverse=True))
    np.testing.assert_allclose(boxes[0] / torch.tensor(network.size[::-1] * 2), rows[:, :4], atol=1e-3, rtol=0)
    kept = rows[:, 5:] > 0  # OpenCV zeroes the scores under 0.2.
    assert kept.any()
    np.testing.assert_allclose(scores[0][kept], rows[:, 5:][kept], atol=1e-3, rtol=0)
    assert scores[0][~kept].max() < 0.2 + 1e-3


@pytest.mark.parametrize(
    "name", [name if "tiny" in name else pytest.param(name, marks=pytest.mark.slow) for name in FAMILY]
)
def test_darknets_other_detectors_match_opencv(name, trained):
    assert_matches_opencv(weights := trained(FAMILY[name]))
    weights.unlink()


@pytest.mark.parametrize(
    "text",
    [
        *(pytest.param(small(name, 20), id=name) for name in ("leaky", "mish", "swish", "relu", "logistic", "tanh")),
        pytest.param(small("mish", 20, SCALED), id="new_coords"),
        pytest.param(small(classes=20, yolo={"scale_x_y": 1.3}, width=96, height=32), id="own size"),
        pytest.param(small(classes=20, channels=1), id="grey"),
    ],
)
def test_keys_match_opencv(text, trained):
    assert_matches_opencv(trained(text))


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(2, 1, 1), (2, 2, 1), (3, 2, 2), (3, 2, 1), (4, 1, 3), (5, 1, 4)]
)
def test_pools_take_darknets_windows(size, stride, padding, built):
    cfg = Cfg("leaky", "1,1", classes=1)
    cfg.add("maxpool", size=size, stride=stride, padding=padding)
    cfg.head(8, (0,))
    x = torch.randn(1, 1, 8, 8, generator=torch.manual_seed(0)) - 3
    starts = [cell * stride - padding // 2 for cell in range(8 // stride)]
    spans = [slice(max(start, 0), start + size) for start in starts]
    expected = [[x[0, 0, rows, columns].max().item() for columns in spans] for rows in spans]
    assert built(str(cfg)).layer0(x)[0, 0].tolist() == expected


@pytest.mark.parametrize(("activation", "values"), [("logistic", [0, np.log(3), -50]), ("linear", [0.5, 0.75, 0])])
def test_new_coords_of_one_cell(activation, values, tmp_path, said):
    cfg = Cfg("leaky", "10,20", classes=1, yolo=SCALED, width=8, height=8)
    cfg.pool(8, 8)
    cfg.head(8, (0,))
    (tmp_path / "own.cfg").write_text(str(cfg).replace("logistic", activation))
    half, most, none = values
    logits = torch.tensor([most, none, half, most, half, most], dtype=torch.float32).view(1, 6, 1, 1)
    boxes, scores = flatten(Darknet(tmp_path / "own.cfg").decode(logits))
    assert boxes.flatten().tolist() == pytest.approx([8, -4, 10, 45])
    assert scores.item() == pytest.approx(0.375)
    assert any("activation=logistic" in message for message in said) == (activation == "linear")


def test_a_letter_box_keeps_proportions_and_boxes_come_back():
    pixels = np.full((30, 100, 3), (255, 0, 51), np.uint8)
    framing = Framing((32, 64), letter_box=True)
    expected = torch.full((3, 32, 64), 0.5)
    expected[:, 6:25] = torch.tensor([1, 0, 0.2]).view(3, 1, 1)  # 30 * 64 // 100 rows
    torch.testing.assert_close(framing.frame(pixels), expected)
    assert framing.placement(pixels).to_fractions(np.array([[16, 6.5, 64, 25.5]])).tolist() == [[0.25, 0, 1, 1]]
    assert framing.placement(pixels.swapaxes(0, 1)).fitted_size == (32, 9)


def test_letter_box_in_a_cfg_is_used(own_weights, tmp_path):
    """The model takes 64x48. A photo that has its border already must give the same boxes, lower by that border."""
    photo = Image.open(bundled("coffee.jpg")).resize((64, 32))
    bordered = Image.new("RGB", (64, 48), (128, 128, 128))
    bordered.paste(photo, (0, 8))
    with ttport.detector(weights=own_weights, backend="reference", threshold=0.1) as detect:
        inside = [d for d in detect(photo) if d.bbox[1] > 0 and d.bbox[1] + d.bbox[3] < 31.9][:3]
        lowered = [(d.label, pytest.approx(np.subtract(d.bbox, (0, 8, 0, 0)), abs=0.3)) for d in detect(bordered)]
    assert inside and all((d.label, d.bbox) in lowered for d in inside)


def test_grey_is_luma():
    frame = Framing((2, 2), channels=1).frame(np.full((2, 2, 3), (255, 0, 255), np.uint8))
    torch.testing.assert_close(frame, torch.full((1, 2, 2), 0.299 + 0.114))


@pytest.mark.parametrize("model", MODELS)
def test_a_stock_cfg_is_the_stock_model(model, built, shared_data):
    network, stock = built((shared_data / "darknet" / f"{model}.cfg").read_text()), skeleton(model)
    assert type(network) is type(stock)
    assert (network.scales, network.nms, network.letter_box) == (stock.scales, stock.nms, stock.letter_box)
    assert network.size == {"yolov4": (608, 608), "yolov4-tiny": (416, 416)}[model]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("activation=leaky", "activation=mish"),
        ("group_id=1", "group_id=0"),
        ("layers = -1,-2", "layers = -2,-1"),
        ("size=2", "size=3"),
        ("channels=3", "channels=1"),
        ("#new_coords", "new_coords"),
    ],
)
def test_a_changed_stock_cfg_is_not_taken_for_it(old, new, built, shared_data):
    network = built((shared_data / "darknet/yolov4-tiny.cfg").read_text().replace(old, new, 1))
    assert type(network) is Darknet and recipe(network).plans is None


def test_text_is_read_as_darknet_reads_it(built, said):
    text = small(yolo={"nms_kind": "diounms", "beta_nms": ".8 # mine", "jitter": 0.3})
    text = text.replace("width=64", "; gr\xf6\xdfe\n  width = 96 # wide\nwidth=32\nletter_box=\nletterbox=1")
    text = text.replace("[convolutional]", "[conv]\nxnor=0").replace("40,50", "40,50,").replace("\n", "\r\n")
    network = built(b"\xef\xbb\xbf" + text.encode("latin-1"))
    assert (network.size, network.letter_box, network.nms) == ((48, 96), False, Nms("diounms", 0.8))
    assert network.scales[1] == Scale(8, ((30, 25), (40, 50)), 1)
    assert [message.partition(": ")[2] for message in said] == [
        "darknet knows no key 'letterbox' in [net], so it is ignored."
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[maxpool]", "[reorg]", r"line 42: \[reorg\] is not supported"),
        ("[yolo]", "[Gaussian_yolo]", r"\[Gaussian_yolo\] is not supported"),
        ("pad=1", "pad=1\nxnor=1", r"line 12: \[convolutional\] xnor=1 is not supported"),
        ("pad=1", "pad=1\nshare_index=0", "share_index=0 is not supported"),
        ("pad=1", "pad=1\nstride_x=1", "stride_x=1 is not supported"),
        ("pad=1", "pad=0", "pad=0 is not supported"),
        ("pad=1", "pad=1\ngroups=2", "groups=2 does not divide"),
        ("from=-3", "from=-3\nweights_type=per_channel", "weights_type=per_channel is not supported"),
        ("from=-3", "from=-2", "from=-2 adds layers of different shapes"),
        ("from=-3", "from=99", "from=99 must name earlier layers"),
        ("[upsample]", "[upsample]\nscale=2", "scale=2 is not supported"),
        ("[upsample]\nstride=2", "[upsample]\nstride=4", "joins layers of different widths"),
        ("[route]", "[maxpool]\n[route]", r"reads a \[yolo\] layer"),
        ("=leaky", "=hard_mish", "activation=hard_mish is not supported. These are: elu"),
        ("=leaky", "=leaky # was mish", "no comment here"),
        ("num=6", "num=6\nnms_kind=cornersnms", "nms_kind=cornersnms is not supported"),
        ("num=6", "num=6\nscale_x_y=1,05", "scale_x_y=1,05 must be one number"),
        ("num=6", "num=5", "mask=4,5 picks an anchor"),
        ("anchors=", "anchor=", "lacks the key anchors"),
        ("4,6, 8,8,", "4,6 8,8", "must be num=6 pairs"),
        ("classes=3", "classes=4", "needs filters=18, not 16"),
        ("channels=3", "channels=4", "channels=4 is not supported"),
        ("width=64", "width=60", "width=60 must be a multiple of 8"),
        ("width=64", "width=wide", "must hold only whole numbers"),
        ("width=64", "width 64", "line 2: expected"),
        ("[net]", "<html>", "is not a darknet configuration"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(old, new, message, built):
    assert old in small()
    with pytest.raises(InputError, match=f"own.cfg.*{message}"):
        built(small().replace(old, new, 1))


def test_a_missing_activation_is_logistic(built, said):
    assert type(built(small().replace("activation=leaky\n", "", 1)).layer0.act) is torch.nn.Sigmoid
    assert "line 6: [convolutional] has no activation" in said[0]


def test_an_own_network_runs_on_the_device(trained, settings):
    weights = trained(small("mish", yolo=SCALED, channels=1).replace("40,50", "400,500"))
    network = load_network(str(weights.with_name("own.cfg")), str(weights), None, 1)
    with network.port(settings) as ported, torch.no_grad():
        expected, actual = flatten(ported.module(*network.inputs)), flatten(ported(*network.inputs))
    assert min(map(pcc, expected, actual)) > 0.99
    with network.port(settings, "decode") as decode:
        logits = tuple(x.bfloat16().float() for x in decode.example_inputs)
        expected, actual = flatten(decode.module(*logits))[0], flatten(decode(*logits))[0]
    # A size is the square of a logistic, of which a kernel reads ten bits. In bfloat16 it is off by up to 2 ** -7.
    torch.testing.assert_close(actual, expected, rtol=2**-8, atol=1e-3)


@pytest.mark.simulator
@pytest.mark.parametrize("name", ["yolov4-csp", "yolov4-tiny-3l"])
def test_darknets_other_detectors_on_the_simulator(name, trained, settings, measured):
    network = load_yolo(weights=trained(FAMILY[name]))
    with TtYolov4(network, (96, 96), settings=settings) as ported, torch.no_grad():
        for photo in ("coffee.jpg", "rocket.jpg"):
            x = sample_input(bundled(photo), network.framing((96, 96)))
            assert measured(min(map(pcc, flatten(network(x)), flatten(ported(x))))) > 0.98


def test_a_custom_stock_model_keeps_its_layer_names(small_weights, shared_data, tmp_path):
    text = (shared_data / "darknet/yolov4-tiny.cfg").read_text()
    (tmp_path / "own.cfg").write_text(text.replace("=80", "=3").replace("=255", "=24"))
    settings = Settings("emulator", overrides={"neck.pre": {"fidelity": "LoFi"}}, min_pcc=None)
    ported = TtYolov4(load_yolo(weights=small_weights, cfg=tmp_path / "own.cfg"), (64, 64), settings=settings)
    assert ported.plan.layers["neck.pre.conv"].fidelity == "LoFi"
