from PIL import Image
from ttport.yolov4.results.drawing import draw


def test_letters_outside_ascii_each_have_their_own_shape():
    def drawn(letter):
        draw(photo := Image.new("RGB", (640, 64)), [], notice=letter)
        return photo.tobytes()

    # No font has the last, so it shows what a missing letter looks like.
    letters = "éłğЖλא\U0010fffd"
    assert len({drawn(letter) for letter in letters}) == len(letters)
