import io

from PIL import Image

from bapps.photos.likeness import Gallery, signature
from bapps.photos.reading import decode


def signed(image, rough=False, **options):
    file = io.BytesIO()
    image.save(file, "JPEG", **options)
    return signature(decode(file.getvalue(), ".jpg", rough=rough))


def test_copies_are_found_and_other_photos_are_not(kodak):
    photos = [Image.open(path) for path in sorted(kodak.glob("*.png"))]
    signatures = [signed(photo, rough=True, quality=95) for photo in photos]
    for position, photo in enumerate(photos):
        copies = [
            signed(photo, quality=10),
            signed(photo.resize((photo.width // 5, photo.height // 5))),
            signed(photo.resize((1000, 1000), Image.Resampling.NEAREST)),
            signed(photo.transpose(Image.Transpose.ROTATE_90).convert("L")),
        ]
        assert [Gallery(signatures).find(copy) for copy in copies] == [position] * 4
        others = Gallery(signatures[:position] + signatures[position + 1 :])
        assert others.find(signatures[position]) is None
