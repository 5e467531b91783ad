import pytest
import torch
from ttport.common.errors import CheckFailed
from ttport.yolov4.agreement import check_frame
from ttport.yolov4.boxes import select
from ttport.yolov4.media.samples import sample_input
from ttport.yolov4.weights import load_yolo


def one_cell(boxes, scores):
    """One scale with one cell: three anchors' (x, y, width, height), and their class scores."""
    boxes = torch.tensor(boxes, dtype=torch.float32)
    return [tuple(x.reshape(-1, 1, 1) for x in (boxes[:, :2], boxes[:, 2:], torch.tensor(scores)))]


def test_suppression_is_within_a_class_and_boxes_are_in_the_photos_pixels():
    outputs = one_cell([(20, 10, 16, 8), (21, 10, 16, 8), (60, 30, 16, 8)], [(0.75, 0.1), (0.625, 0.5), (0.375, 0.2)])
    assert select(outputs, (32, 64), (96, 128), threshold=0.25, iou=0.45) == [
        (0, 0.75, (24, 18, 32, 24)),
        (1, 0.5, (26, 18, 32, 24)),
        (0, 0.375, (104, 78, 24, 18)),  # clipped
    ]
    assert len(select(outputs, (32, 64), (96, 128), threshold=0.25, iou=0.9)) == 4
    assert select(outputs, (32, 64), (96, 128), threshold=0.8, iou=0.45) == []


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
