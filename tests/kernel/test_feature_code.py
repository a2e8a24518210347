"""The code that features run in a kernel: how they declare it, and how the host calls it."""

import ast
import pkgutil
import re
from pathlib import Path

import whorl as package
from testbed.hosted import hosted
from testbed.scripted import run
from whorl.agent.feature import Feature

TARGET = re.compile(r"whorl(\.\w+)+:\w+")


def test_every_function_that_the_source_names_as_text_exists():
    targets = {
        node.value
        for path in Path(package.__file__).parent.rglob("*.py")
        if "lab" not in path.parts  # which names classes of optional extras
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and TARGET.fullmatch(str(node.value))
    }
    assert "whorl.features.autonomy.in_kernel:judge" in targets
    assert [target for target in targets if not callable(pkgutil.resolve_name(target))] == []


def test_a_kernel_has_the_features_code_and_none_of_the_hosts(whorl):
    (listed,) = whorl.cells("import sys; [name for name in sys.modules if name.startswith('whorl.')]")
    loaded = ast.literal_eval(listed)
    assert "whorl.features.tools.in_kernel.bash" in loaded
    assert {name.split(".")[1] for name in loaded} == {"core", "kernel", "safety", "features"}


async def test_a_feature_offers_cells_the_names_that_it_declares(whorl, model):
    class Colours(Feature):
        kernel_code = {"colorsys": ("rgb_to_hsv", "colours.hsv_to_rgb", "rlm.rgb_to_hls")}

    cell = "rgb_to_hsv(0, 0, 0), colours.hsv_to_rgb(0, 0, 1), rlm.rgb_to_hls(0, 0, 0)"
    model.script(run(cell), "Done.")
    async with hosted(whorl, Colours) as session:
        await session.send("Go.")
        await session.wait()
    assert model.requests[-1].results == ["((0.0, 0.0, 0), (1, 1, 1), (0.0, 0.0, 0.0))"]
