import base64
import io

import pytest
from PIL import Image

pytestmark = pytest.mark.warm

PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 2]);"


def images(asked):
    parts = [part for m in asked.body["messages"] if isinstance(m["content"], list) for part in m["content"]]
    urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


def test_figures_and_attached_images_reach_a_model_that_sees(whorl, model):
    whorl.models({"id": "m", "input": ["text", "image"]})
    Image.new("RGB", (4000, 1000), "red").save(whorl.project / "wide.bmp")
    Image.new("RGB", (8, 6), "blue").save(whorl.project / "small.jpg")
    whorl.cells(PLOT, "attach_image('wide.bmp')", "1", flags=("@small.jpg",))
    given, figure, wide = images(model.requests[-1])
    assert (given.format, given.size) == ("JPEG", (8, 6))
    assert figure.format == "PNG" and figure.width > 200
    assert (wide.format, wide.size) == ("PNG", (2000, 500))


def test_a_model_that_cannot_see_is_told_so_and_a_broken_image_is_refused(whorl, model):
    Image.effect_noise((64, 64), 50).save(whorl.project / "good.png")
    (whorl.project / "cut.png").write_bytes((whorl.project / "good.png").read_bytes()[:200])
    (whorl.project / "text.png").write_text("hello")
    good, cut, text = whorl.cells(*(f"await attach_image('{name}.png')" for name in ("good", "cut", "text")))
    assert "cannot see images" in good and images(model.requests[-1]) == []
    assert "Cannot read the image cut.png" in cut
    assert "text.png is not a PNG" in text
