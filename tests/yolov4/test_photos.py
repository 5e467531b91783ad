import numpy as np
import pytest
from PIL import ExifTags, Image
from ttport.common.errors import InputError
from ttport.yolov4.media.photos import read_photo
from ttport.yolov4.media.samples import bundled
from ttport.yolov4.media.sources import find_sources

SOURCE = bundled("chelsea.jpg")


def save_rotated(image, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.rotate(90, expand=True).save(path, exif=exif, quality=98, subsampling=0)


def save_deep(bits, dtype="<u2"):
    return lambda image, path: Image.fromarray((np.asarray(image.convert("L"), int) << bits - 8).astype(dtype)).save(
        path
    )


def save_cut(path):
    Image.open(SOURCE).save(path)
    path.write_bytes(path.read_bytes()[:20_000])


def save_as(mode, **options):
    return lambda image, path: image.convert(mode).save(path, **options)


# By file name: how to save it, and the mode of the clean photo that it should equal.
VARIANTS = {
    "rotated.jpg": (save_rotated, "RGB"),
    "rotated.png": (save_rotated, "RGB"),
    "rotated.tif": (lambda image, path: image.rotate(90, expand=True).save(path, tiffinfo={274: 6}), "RGB"),
    "cmyk.jpg": (save_as("CMYK", quality=98), "RGB"),
    "alpha.png": (save_as("RGBA"), "RGB"),
    "palette.png": (lambda image, path: image.quantize(256, kmeans=2).save(path), "RGB"),
    "lossless.webp": (save_as("RGB", lossless=True, method=0), "RGB"),
    "Ünï cödé 犬.BMP": (save_as("RGB"), "RGB"),
    "really a png.JPG": (save_as("RGB", format="PNG"), "RGB"),
    "grey.png": (save_as("L"), "L"),
    "grey alpha.png": (save_as("LA"), "L"),
    "16 bit.png": (save_deep(16), "L"),
    "16 bit big-endian.tiff": (save_deep(16, ">u2"), "L"),
    "12 bit.png": (save_deep(12), "L"),
}


def test_a_palette_gives_exactly_its_colours(tmp_path):
    indexed = Image.open(SOURCE).quantize(256)
    indexed.save(tmp_path / "palette.png")
    colours = np.reshape(indexed.getpalette(), (-1, 3))
    assert np.array_equal(read_photo(tmp_path / "palette.png"), colours[np.asarray(indexed)])


# How far a palette is from the clean photo is up to Pillow's quantiser.
@pytest.mark.parametrize("name", [name for name in VARIANTS if name != "palette.png"])
def test_variant_gives_the_clean_pixels(name, tmp_path):
    save, mode = VARIANTS[name]
    save(Image.open(SOURCE), tmp_path / name)
    clean = np.asarray(Image.open(SOURCE).convert(mode).convert("RGB"), int)
    assert np.abs(np.asarray(read_photo(tmp_path / name)) - clean).mean() < 2.5


def test_variants_give_the_clean_boxes(run_detect, tiny_weights, tmp_path):
    photo = Image.open(bundled("astronaut.jpg")).crop((0, 0, 448, 512))
    for mode in ("RGB", "L"):
        photo.convert(mode).save(tmp_path / f"{mode}.png")
    for name, (save, _) in VARIANTS.items():
        save(photo, tmp_path / name)
    code, found = run_detect(tmp_path, "--weights", tiny_weights, "--size", "256")
    assert code == 0
    for name, (_, mode) in VARIANTS.items():
        ours, clean = ([d for d in found if d["file"] == str(tmp_path / file)] for file in (name, f"{mode}.png"))
        assert [d["label"] for d in ours] == [d["label"] for d in clean], name
        assert ours[0]["label"] == "person"
        assert [d["bbox"] for d in ours] == [pytest.approx(d["bbox"], abs=5) for d in clean], name


def test_transparency_is_white(tmp_path):
    Image.new("RGBA", (4, 4), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert read_photo(tmp_path / "clear.png").getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("missing.jpg", lambda path: None, "no such file"),
        ("empty.jpg", lambda path: path.touch(), "is empty"),
        ("text.jpg", lambda path: path.write_text("hello"), "is not a photo"),
        ("cut.jpg", lambda path: path.write_bytes(bundled("rocket.jpg").read_bytes()[:20_000]), "truncated"),
        ("cut.png", save_cut, "truncated"),
        ("nan.tif", lambda path: Image.new("F", (8, 8), float("nan")).save(path), "floating-point"),
        ("large.pbm", lambda path: path.write_bytes(b"P4 9000 9000 "), "80 megapixels"),
        ("vast.pbm", lambda path: path.write_bytes(b"P4 90000 90000 "), "80 megapixels"),
    ],
)
def test_bad_photo(name, write, message, tmp_path):
    write(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_photo(tmp_path / name)


def test_folders_give_each_photo_once_and_no_strays(tmp_path, said):
    wanted = [tmp_path / name for name in ("a.JPG", "phone.heic", "sub/a.jpg")]
    for path in (
        *wanted,
        *(tmp_path / name for name in ("._a.JPG", "a.txt", "a.MOV", "Thumbs.db", ".git/a.png", "out/a.png")),
    ):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    found = find_sources([tmp_path, tmp_path / "sub/../a.JPG"], tmp_path / "out", pytest.fail)
    assert [source.path for source in found] == wanted
    assert "1 video(s) are passed over" in said[0]
