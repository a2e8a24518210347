"""Turning a picture into a block that every provider accepts."""

import base64
import io

from whorl.core import size_limits
from whorl.core.errors import UsageError
from whorl.core.messages import Image

LONGEST_SIDE = 2000
LARGEST = 3_500_000
"""Bytes. In base64 this stays under the strictest provider's 5 MB."""

LARGEST_FILE = 128 * size_limits.MIB
"""The limit on a picture before it is scaled and compressed."""

_MEDIA_TYPES = {"PNG": "image/png", "JPEG": "image/jpeg", "WEBP": "image/webp"}
_MARKS = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8\xff", "image/webp": b"RIFF"}
_ORIENTATION = 0x0112


def is_image(head: bytes) -> bool:
    """Tell from a file's first bytes whether it is a picture."""
    marks = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*")
    bitmap = head[:2] == b"BM" and head[6:10] == bytes(4)
    return head.startswith(marks) or bitmap or (head[:4] == b"RIFF" and head[8:12] == b"WEBP")


def is_sendable(image: Image) -> bool:
    """Tell whether providers would accept an image, without decoding it, which the host never does."""
    try:
        data = base64.b64decode(image.data, validate=True)
    except ValueError:
        return False
    return image.media_type in _MARKS and data.startswith(_MARKS[image.media_type]) and len(data) <= LARGEST


def image_block(data: bytes, name: str) -> Image:
    """Make a sendable image. It is decoded whole, as a broken one would fail every later request."""
    from PIL import Image as Pillow
    from PIL import ImageOps, UnidentifiedImageError

    try:
        with Pillow.open(io.BytesIO(data)) as opened:
            opened.load()
            media_type = _MEDIA_TYPES.get(opened.format or "")
            upright = opened.getexif().get(_ORIENTATION, 1) == 1
            if not (media_type and upright and len(data) <= LARGEST and max(opened.size) <= LONGEST_SIDE):
                picture = ImageOps.exif_transpose(opened).convert("RGBA")
                picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
                buffer = io.BytesIO()
                picture.save(buffer, "PNG")
                media_type = "image/png"
                if buffer.tell() > LARGEST:
                    buffer = io.BytesIO()
                    picture.convert("RGB").save(buffer, "JPEG", quality=80)
                    media_type = "image/jpeg"
                data = buffer.getvalue()
    except UnidentifiedImageError:
        raise UsageError(f"{name} is not a PNG, JPEG, GIF, WebP, BMP or TIFF image.") from None
    except (OSError, ValueError, SyntaxError, Pillow.DecompressionBombError) as error:
        raise UsageError(f"Cannot read the image {name}: {error}.") from None
    return Image(media_type, base64.b64encode(data).decode())
