import numpy as np
import pytest
import torch
from ttport.common.errors import CheckFailed
from ttport.yolov4.agreement import check_frame
from ttport.yolov4.boxes import NMS_KINDS, Nms, Selection
from ttport.yolov4.media.framing import Placement
from ttport.yolov4.media.samples import sample_input
from ttport.yolov4.weights import load_yolo


def one_cell(boxes, scores):
    """One scale with one cell: its anchors' (x, y, width, height), and their class scores."""
    boxes = torch.tensor(boxes, dtype=torch.float32)
    return [tuple(x.reshape(-1, 1, 1) for x in (boxes[:, :2], boxes[:, 2:], torch.tensor(scores)))]


def select(outputs, size, photo_size, threshold=0.25, iou=0.45, nms=None):
    found = Selection("abcde", threshold, iou, nms or Nms())(outputs, Placement(photo_size, size, size))
    return [(d.category, d.score, d.bbox) for d in found]


def test_suppression_is_within_a_class_and_boxes_are_in_the_photos_pixels():
    outputs = one_cell([(20, 10, 16, 8), (21, 10, 16, 8), (60, 30, 16, 8)], [(0.75, 0.1), (0.625, 0.5), (0.375, 0.2)])
    assert select(outputs, (32, 64), (96, 128), threshold=0.25, iou=0.45) == [
        (0, 0.75, (24, 18, 32, 24)),
        (1, 0.5, (26, 18, 32, 24)),
        (0, 0.375, (104, 78, 24, 18)),  # clipped
    ]
    assert len(select(outputs, (32, 64), (96, 128), threshold=0.25, iou=0.9)) == 4
    assert select(outputs, (32, 64), (96, 128), threshold=0.8, iou=0.45) == []


@pytest.mark.parametrize(
    ("nms", "overlap"),
    [
        (Nms("default"), 0.6),
        (Nms("greedynms", beta=1), 0.6 - (4 / 164) ** 0.6),
        (Nms("diounms", beta=1), 0.6 - 4 / 164),
    ],
)
def test_each_kind_of_nms_has_darknets_measure(nms, overlap):
    """Two boxes of 8x8 whose centres are 2 apart, within 10x8."""
    outputs = one_cell([(16, 16, 8, 8), (18, 16, 8, 8)], [(0.9,), (0.8,)])
    assert [len(select(outputs, (32, 32), (90, 20), iou=overlap + by, nms=nms)) for by in (-1e-3, 1e-3)] == [1, 2]


@pytest.mark.parametrize("kind", NMS_KINDS)
def test_many_boxes_give_what_one_at_a_time_gives(kind):
    generator, nms = np.random.default_rng(0), Nms(kind)
    boxes = generator.uniform((20, 20, 5, 5), (44, 44, 20, 20), (150, 4)).astype(np.float32)
    scores = generator.random((150, 3), np.float32)
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    expected = set()
    for category, own in enumerate(scores.T):
        kept = []
        for box in (box for box in np.argsort(-own) if own[box] > 0.25):
            if all(nms.overlap(corners[box], corners[other]) <= 0.3 for other in kept):
                kept.append(box)
        expected |= {(category, float(own[box])) for box in kept}
    found = select(one_cell(boxes, scores), (64, 64), (64, 64), iou=0.3, nms=nms)
    assert {row[:2] for row in found} == expected and 30 < len(found) < 200


def check(network, frame, change):
    with torch.no_grad():
        outputs = network.decode(*map(change, network.logits(frame)))
    return check_frame(network, frame[0], [tuple(x[0] for x in scale) for scale in outputs], "card")


def noisy(logits):
    return logits + 0.4 * logits.std((2, 3), keepdim=True) * torch.randn(logits.shape, generator=torch.manual_seed(0))


def test_check_accepts_a_rough_device(small_network):
    assert 0.85 < check(small_network, sample_input(None, (160, 160)), noisy) < 0.93


@pytest.mark.parametrize("fault", [torch.zeros_like, lambda x: x.flip(3), lambda x: x * torch.nan])
def test_check_refuses_a_wrong_device(fault, small_network):
    with pytest.raises(CheckFailed, match="card backend disagrees"):
        check(small_network, sample_input(None, (160, 160)), fault)


def test_check_on_a_photo_of_nothing(tiny_weights):
    network, blank = load_yolo("yolov4-tiny", str(tiny_weights)), torch.full((1, 3, 160, 160), 0.5)
    assert check(network, blank, lambda x: x.where(x > -3, noisy(x).roll(1, 3))) < 0.8
    with torch.no_grad():
        zeros = [tuple(torch.zeros_like(x[0]) for x in scale) for scale in network(blank)]
    with pytest.raises(CheckFailed):
        check_frame(network, blank[0], zeros, "card")
