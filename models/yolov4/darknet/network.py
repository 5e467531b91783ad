"""The network that a `.cfg` file describes."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, fx, nn

from ...common.errors import InputError
from ...common.notices import warn_once
from ..boxes import NMS_KINDS, Nms
from ..decode import BOX_FIELDS, Decode, Scale
from ..reference import MODELS, Yolo
from .layers import BUILDERS, Earlier, Layer, previous
from .sections import Section, read_sections

_IMAGE = -1


class Darknet(Yolo):
    """Any `.cfg`. Its modules have the numbers that darknet prints: `layer0`, `layer1` and so on, then `decode`."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        net, *sections = read_sections(path)
        self.name, self.cfg = path.stem, path
        self.size = (net.count("height"), net.count("width"))
        self.channels, self.letter_box = net.count("channels"), net.flag("letter_box")
        if self.channels not in (1, 3):
            raise net.error("is not supported: photos have 1 or 3", "channels")
        net.check_unread()

        layers, heads = self._build(sections)
        if not heads:
            raise InputError(f"{path} has no [yolo] section, so it is not a detector.")
        self.multiple = max(layer.stride for layer in layers.values())
        for key, side in zip(("height", "width"), self.size, strict=True):
            if side % self.multiple:
                raise net.error(f"must be a multiple of {self.multiple}", key)
        self._sources = {}
        for number, layer in layers.items():
            if number != _IMAGE and layer.module is not None:
                self.add_module(f"layer{number}", layer.module)
                self._sources[number] = layer.sources
        self._heads = sorted(heads, key=lambda number: heads[number].stride)
        self.scales = tuple(self._absorb_logistic(number, heads[number]) for number in self._heads)
        self.decode = Decode(self.scales, self.classes)

    def _build(self, sections: list[Section]) -> tuple[Earlier, dict[int, Scale]]:
        """Every layer, and how to decode those that a [yolo] section follows."""
        layers = {_IMAGE: Layer(nn.Identity(), (), self.channels, 1)}
        heads: dict[int, Scale] = {}
        for number, section in enumerate(sections):
            if section.kind == "yolo":
                source, head = previous(section, layers)
                classes = section.count("classes", 20)
                if heads and classes != self.classes:
                    raise section.error(f"differs from the {self.classes} of the [yolo] before it", "classes")
                # Darknet takes the kind of NMS from the last [yolo].
                self.classes, self.nms = classes, _nms(section)
                heads[source] = _scale(section, head, classes)
                layers[number] = replace(head, module=None)
            elif section.kind in BUILDERS:
                layers[number] = BUILDERS[section.kind](section, layers)
            else:
                raise section.error(f"is not supported. These sections are: {', '.join([*BUILDERS, 'yolo'])}")
            section.check_unread()
        return layers, heads

    def _absorb_logistic(self, number: int, scale: Scale) -> Scale:
        """With `new_coords` the head's conv applies the logistic. Decoding takes that over, to do it in float32."""
        if not scale.new_coords:
            return scale
        head = self.get_submodule(f"layer{number}")
        if not isinstance(getattr(head, "act", None), nn.Sigmoid):
            warn_once(f"{self.cfg}: new_coords=1 is meant to follow activation=logistic, which layer {number} lacks.")
        elif not any(number in sources for sources in self._sources.values()):
            del head.act
            return scale
        return replace(scale, logistic=False)

    def heads(self) -> list[str]:
        return [f"layer{number}.conv" for number in self._heads]

    def layers(self) -> list[str]:
        return [name for name, module in self.named_children() if hasattr(module, "conv")]

    def logits(self, x: Tensor) -> tuple[Tensor, ...]:
        last_reader = {source: number for number, sources in self._sources.items() for source in sources}
        held = {_IMAGE: x}
        for number, sources in self._sources.items():
            held[number] = self.get_submodule(f"layer{number}")(*(held[source] for source in sources))
            for source in set(sources).difference(self._heads):
                if last_reader[source] == number:
                    del held[source]
        return tuple(held[number] for number in self._heads)


def _nms(section: Section) -> Nms:
    return Nms(section.choice("nms_kind", "default", list(NMS_KINDS)), section.number("beta_nms", float, 0.6))


def _scale(section: Section, head: Layer, classes: int) -> Scale:
    sides, total = section.numbers("anchors", float), section.count("num", 1)
    if len(sides) < 2 * total or min(sides) <= 0:
        raise section.error(f"must be num={total} pairs of positive numbers, all parted by commas", "anchors")
    mask = section.numbers("mask", int, list(range(total)))
    if not all(0 <= index < total for index in mask):
        raise section.error(f"picks an anchor that is not among num={total}", "mask")
    if not hasattr(head.module, "conv"):
        raise section.error("must follow a [convolutional] section")
    if head.channels != (needed := len(mask) * (BOX_FIELDS + classes)):
        raise section.error(
            f"has {classes} classes and {len(mask)} anchors, so the conv before it needs filters={needed}, "
            f"not {head.channels}"
        )
    anchors = tuple((sides[2 * index], sides[2 * index + 1]) for index in mask)
    return Scale(head.stride, anchors, section.number("scale_x_y", float, 1.0), section.flag("new_coords"))


def build(path: Path) -> Yolo:
    """The network of a `.cfg` file. One with a stock model's layers is that model, with its layer names and plans."""
    with torch.device("meta"):
        own = Darknet(path)
        stock = next((model for model in MODELS.values() if _same_layers(own, model(own.classes))), None)
    if stock is None:
        return Darknet(path)
    network = stock(own.classes)
    network.cfg, network.size, network.letter_box, network.nms = path, own.size, own.letter_box, own.nms
    network.scales, network.decode = own.scales, Decode(own.scales, own.classes)
    return network


def _same_layers(own: Yolo, stock: Yolo) -> bool:
    if len(own.layers()) != len(stock.layers()) or any(scale.new_coords for scale in own.scales):
        return False
    numbering: dict[str, int] = {}
    return _expression(own, numbering) == _expression(stock, numbering)


def _expression(network: Yolo, numbering: dict[str, int]) -> int:
    """A number for what the network computes, whatever its modules are called and in whichever order they run.

    Each op is numbered by its settings, its place in the weights file and its inputs' numbers.
    """
    tracer = fx.Tracer()
    tracer.traced_func_name = "logits"
    layers = [network.get_submodule(name) for name in network.layers()]
    places = {module: place for place, layer in enumerate(layers) for module in layer.modules()}
    numbers: dict[fx.Node, int] = {}
    for node in tracer.trace(network).nodes:
        op = network.get_submodule(node.target) if node.op == "call_module" else node.target
        described = repr((op, places.get(op), fx.map_arg(node.args, numbers.__getitem__)))
        numbers[node] = numbering.setdefault(described, len(numbering))
    return numbers[node]
