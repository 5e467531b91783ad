import numpy as np
import pytest
import torch
from ttport.common.errors import InputError
from ttport.yolov4.darknet.formats import skeleton
from ttport.yolov4.darknet.synthetic import synthetic_weights
from ttport.yolov4.media.samples import PHOTOS, bundled, sample_input
from ttport.yolov4.reference import Conv, flatten
from ttport.yolov4.weights import load_yolo


@pytest.mark.parametrize(
    ("model", "size"), [("yolov4", (320, 320)), ("yolov4-tiny", (416, 416)), ("yolov4-tiny", (224, 352))]
)
def test_matches_opencv(model, size, shared_data, tiny_weights):
    cv2 = pytest.importorskip("cv2")
    cfg = shared_data / "darknet" / f"{model}.cfg"
    weights = tiny_weights if model == "yolov4-tiny" else synthetic_weights(model)
    x = sample_input(shared_data / "darknet" / "dog.jpg", size)
    network = load_yolo(model, str(weights))
    with torch.no_grad():
        boxes, scores = flatten(network(x))
        # Batch norm's epsilon is 1e-5 in darknet and 1e-6 in OpenCV, which only raw logits are fine enough to show.
        for module in network.modules():
            if isinstance(module, Conv):
                module.norm.eps = 1e-6
        logits = network.logits(x)

    oracle = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    oracle.setInput(x.numpy())
    heads = oracle.getUnconnectedOutLayersNames()
    convs = [f"conv_{int(name.removeprefix('yolo_')) - 1}" for name in heads]
    outputs = oracle.forward([*heads, *convs])
    rows = np.concatenate(sorted(outputs[: len(heads)], key=len, reverse=True))

    for ours, theirs in zip(logits, sorted(outputs[len(heads) :], key=np.size, reverse=True), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3, rtol=0)
    np.testing.assert_allclose(boxes[0] / torch.tensor(size[::-1] * 2), rows[:, :4], atol=1e-3, rtol=0)
    # OpenCV zeroes the scores under 0.2.
    kept = rows[:, 5:] > 0
    assert kept.any()
    np.testing.assert_allclose(scores[0][kept], rows[:, 5:][kept], atol=1e-3, rtol=0)
    assert scores[0][~kept].max() < 0.2 + 1e-3


def test_decoding_of_one_cell(small_network):
    fine, coarse = torch.zeros(1, 24, 4, 6), torch.zeros(1, 24, 2, 3)
    coarse[0, 8:16, 1, 2] = torch.tensor([50, -50, np.log(2), 0, 0, -50, 50, 0])  # the second anchor
    boxes, scores = flatten(small_network.decode(fine, coarse))
    row = 3 * 4 * 6 + 3 * (1 * 3 + 2) + 1
    assert boxes[0, row].tolist() == pytest.approx([(2 + 1.025) * 32, (1 - 0.025) * 32, 2 * 135, 169])
    assert scores[0, row].tolist() == pytest.approx([0, 0.5, 0.25])


def test_activations():
    convs = [(name, module.act) for name, module in skeleton("yolov4").named_modules() if isinstance(module, Conv)]
    assert [type(act) for name, act in convs if name.startswith("down")] == [torch.nn.Mish] * 72
    assert [act.negative_slope for name, act in convs if not name.startswith("down")] == [0.1] * 35


def test_synthetic_heads_are_standardised(small_network):
    with torch.no_grad():
        logits = small_network.logits(torch.cat([sample_input(bundled(name), (96, 96)) for name in PHOTOS]))[0]
    deviation, mean = torch.std_mean(logits, dim=(0, 2, 3))
    assert deviation.tolist() == pytest.approx([1, 1, 0.4, 0.4, 1, 1, 1, 1] * 3, abs=0.05)
    assert mean.tolist() == pytest.approx([0, 0, 0, 0, -2, -2, -2, -2] * 3, abs=0.05)


def test_size_must_be_a_multiple_of_32():
    assert skeleton("yolov4").framing((32, 640)).size == (32, 640)
    with pytest.raises(InputError, match="such as 288x640"):
        skeleton("yolov4").framing((300, 640))
