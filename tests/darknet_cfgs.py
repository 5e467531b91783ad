"""The text of `.cfg` files for darknet's other detectors, and for a very small one."""

V3_ANCHORS = "10,13, 16,30, 33,23, 30,61, 62,45, 59,119, 116,90, 156,198, 373,326"
V4_ANCHORS = "12,16, 19,36, 40,28, 36,75, 76,55, 72,146, 142,110, 192,243, 459,401"
TINY_ANCHORS = "10,14, 23,27, 37,58, 81,82, 135,169, 344,319"


class Cfg:
    """Each method appends sections, and gives the number of its last."""

    def __init__(self, activation, anchors, classes=80, yolo=None, **net):
        self.activation, self.anchors, self.classes, self.yolo = activation, anchors, classes, yolo or {}
        self.sections = []
        self.add("net", **{"width": 128, "height": 96, "channels": 3} | net)

    def __str__(self):
        return "\n".join(self.sections)

    def add(self, kind, **keys):
        self.sections.append("".join([f"[{kind}]\n", *(f"{key}={value}\n" for key, value in keys.items())]))
        return len(self.sections) - 2

    def conv(self, filters, size=1, stride=1, **keys):
        usual = {"batch_normalize": 1, "pad": 1, "activation": self.activation}
        return self.add("convolutional", filters=filters, size=size, stride=stride, **usual | keys)

    def alternating(self, narrow, wide, count):
        return [self.conv(wide, 3) if index % 2 else self.conv(narrow) for index in range(count)][-1]

    def route(self, *layers, **keys):
        return self.add("route", layers=",".join(map(str, layers)), **keys)

    def pool(self, size, stride):
        return self.add("maxpool", size=size, stride=stride)

    def residuals(self, narrow, wide, count):
        for _ in range(count):
            self.alternating(narrow, wide, 2)
            last = self.add("shortcut", **{"from": -3}, activation="linear")
        return last

    def spp(self):
        self.pool(5, 1)
        for back, size in ((-2, 9), (-4, 13)):
            self.route(back)
            self.pool(size, 1)
        return self.route(-1, -3, -5, -6)

    def upsampled(self, filters):
        self.conv(filters)
        return self.add("upsample", stride=2)

    def head(self, filters, mask):
        self.conv(filters, 3)
        activation = "logistic" if self.yolo.get("new_coords") else "linear"
        self.conv(len(mask) * (5 + self.classes), batch_normalize=0, activation=activation)
        count = (self.anchors.count(",") + 1) // 2
        mask = ",".join(map(str, mask))
        return self.add("yolo", mask=mask, anchors=self.anchors, classes=self.classes, num=count, **self.yolo)


def small(activation="leaky", classes=3, yolo=None, **net):
    """Two heads, at strides 8 and 4, with two and four anchors."""
    cfg = Cfg(activation, "4,6, 8,8, 12,9, 14,20, 30,25, 40,50", classes, yolo, **{"width": 64, "height": 48} | net)
    cfg.conv(8, 3, 2)
    cfg.conv(16, 3, 2)
    fine = cfg.residuals(8, 16, 1)
    cfg.pool(2, 2)
    cfg.pool(2, 1)
    coarse = cfg.conv(16, 3)
    cfg.head(16, (4, 5))
    cfg.route(coarse, groups=2, group_id=1)
    cfg.route(cfg.upsampled(8), fine)
    cfg.head(16, (0, 1, 2, 3))
    return str(cfg)


def yolov3_tiny():
    cfg, taps = Cfg("leaky", TINY_ANCHORS), []
    for filters in (16, 32, 64, 128, 256, 512):
        taps.append(cfg.conv(filters, 3))
        cfg.pool(2, 1 if filters == 512 else 2)
    cfg.conv(1024, 3)
    coarse = cfg.conv(256)
    cfg.head(512, (3, 4, 5))
    cfg.route(coarse)
    cfg.route(cfg.upsampled(128), taps[4])
    cfg.head(256, (0, 1, 2))
    return str(cfg)


def yolov3(spp=False):
    cfg, taps = Cfg("leaky", V3_ANCHORS), {}
    cfg.conv(32, 3)
    for width, blocks in zip((64, 128, 256, 512, 1024), (1, 2, 8, 8, 4), strict=True):
        cfg.conv(width, 3, 2)
        taps[width] = cfg.residuals(width // 2, width, blocks)
    if spp:
        cfg.alternating(512, 1024, 3)
        cfg.spp()
    last = cfg.alternating(512, 1024, 3 if spp else 5)
    cfg.head(1024, (6, 7, 8))
    for width, mask in ((512, (3, 4, 5)), (256, (0, 1, 2))):
        cfg.route(last)
        cfg.route(cfg.upsampled(width // 2), taps[width])
        last = cfg.alternating(width // 2, width, 5)
        cfg.head(width, mask)
    return str(cfg)


def yolov4_tiny_3l():
    cfg, taps = Cfg("leaky", V4_ANCHORS, yolo={"scale_x_y": 1.05, "nms_kind": "greedynms"}), {}
    cfg.conv(32, 3, 2)
    cfg.conv(64, 3, 2)
    for width in (64, 128, 256):
        whole = cfg.conv(width, 3)
        cfg.route(-1, groups=2, group_id=1)
        cfg.conv(width // 2, 3)
        cfg.route(cfg.conv(width // 2, 3), -2)
        taps[width] = cfg.conv(width)
        cfg.route(whole, -1)
        cfg.pool(2, 2)
    cfg.conv(512, 3)
    cfg.conv(256)
    cfg.head(512, (6, 7, 8))
    for back, width, mask in ((-4, 256, (3, 4, 5)), (-3, 128, (0, 1, 2))):
        cfg.route(back)
        cfg.route(cfg.upsampled(width // 2), taps[width])
        cfg.head(width, mask)
    return str(cfg)


def scaled_yolov4(base, blocks, depth):
    """`base` is the first stage's width, and `depth` the pairs of convs in each of the neck's stages."""
    cfg = Cfg("mish", V4_ANCHORS, yolo={"scale_x_y": 2.0, "new_coords": 1, "nms_kind": "diounms"}, letter_box=1)

    def fork(width):
        skip = cfg.conv(width)
        cfg.route(-2)
        return skip

    def neck_stage(width):
        cfg.conv(width)
        skip = fork(width)
        cfg.route(cfg.alternating(width, width, 2 * depth), skip)
        return cfg.conv(width)

    cfg.conv(32, 3)
    cfg.conv(base, 3, 2)
    cfg.residuals(base // 2, base, 1)
    taps, necks = {}, {}
    for stage, count in enumerate(blocks):
        width = base << stage
        cfg.conv(2 * width, 3, 2)
        skip = fork(width)
        cfg.conv(width)
        cfg.residuals(width, width, count)
        cfg.route(cfg.conv(width), skip)
        taps[width] = cfg.conv(2 * width)
    skip = fork(width)
    cfg.alternating(width, width, 3)
    cfg.spp()
    cfg.route(cfg.alternating(width, width, 2 * depth - 2), skip)
    necks[width] = cfg.conv(width)
    for width in (4 * base, 2 * base):
        up = cfg.upsampled(width)
        cfg.route(taps[width])
        cfg.route(cfg.conv(width), up)
        necks[width] = neck_stage(width)
    cfg.head(4 * base, (0, 1, 2))
    for width, mask in ((4 * base, (3, 4, 5)), (8 * base, (6, 7, 8))):
        cfg.route(-4)
        cfg.route(cfg.conv(width, 3, 2), necks[width])
        neck_stage(width)
        cfg.head(2 * width, mask)
    return str(cfg)


FAMILY = {
    "yolov3": yolov3(),
    "yolov3-spp": yolov3(spp=True),
    "yolov3-tiny": yolov3_tiny(),
    "yolov4-csp": scaled_yolov4(64, (2, 8, 8, 4), 2),
    "yolov4-tiny-3l": yolov4_tiny_3l(),
    "yolov4x-mish": scaled_yolov4(80, (3, 10, 10, 5), 3),
}
