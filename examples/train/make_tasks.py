"""Writes the tasks of folders.toml, always the same: each is to create a folder of another name."""

from pathlib import Path

NAMES = """
acorn album amber anchor apple arrow attic badge bamboo basket beach berry bridge cabin camera candle canyon
castle cedar cherry cloud copper coral cotton desert dragon eagle engine falcon feather forest garden ginger
glacier grape hammer harbor honey island jacket jungle kettle ladder lemon lily magnet mango maple marble
meadow mirror needle ocean olive orange otter
""".split()  # noqa: SIM905

for number, name in enumerate(NAMES):
    folder = Path(__file__).with_name("tasks") / f"{'held' if number % 7 < 3 else 'seen'}-{name}"
    (folder / "tests").mkdir(parents=True, exist_ok=True)
    instruction = f'Create the folder "{name}" with os.mkdir. Reply with a short python block.'
    (folder / "instruction.md").write_text(f"{instruction}\n")
    # Nothing else may be made, so that a spray of guesses earns nothing.
    (folder / "tests" / "test.sh").write_text(f'[ -d {name} ] && [ "$(find . -mindepth 1)" = ./{name} ]\n')
