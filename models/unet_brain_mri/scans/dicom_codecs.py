"""A pydicom plugin that decodes through imagecodecs what Pillow cannot: lossless and 12-bit JPEG, JPEG-LS, HTJ2K."""

from functools import cache

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

_CODECS = {
    uid.JPEGExtended12Bit: "jpeg_decode",
    uid.JPEGLossless: "jpeg_decode",
    uid.JPEGLosslessSV1: "jpeg_decode",
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEGLSNearLossless: "jpegls_decode",
    uid.HTJ2K: "jpeg2k_decode",
    uid.HTJ2KLossless: "jpeg2k_decode",
    uid.HTJ2KLosslessRPCL: "jpeg2k_decode",
}


@cache
def register() -> None:
    for syntax in _CODECS:
        get_decoder(syntax).add_plugin("ttport", (__name__, "decode_frame"))


def is_available(syntax: str) -> bool:
    return syntax in _CODECS


def decode_frame(encoded: bytes, runner: DecodeRunner) -> bytes:
    pixels = getattr(imagecodecs, _CODECS[runner.transfer_syntax])(encoded)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    runner.set_option("planar_configuration", 0)
    return pixels.tobytes()
