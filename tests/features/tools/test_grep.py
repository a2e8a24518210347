import shutil
import subprocess

import pytest

pytestmark = pytest.mark.warm

FILES = {
    ".gitignore": "built.py\n",
    ".github/ci.yml": "run: find(x)\n",
    "built.py": "find(1)\n",
    "data.bin": "\0find(2)\n",
    "src/a.py": "before\r\nfind(3)\r\nafter\r\n",
    "src/deep/b.ts": "FIND(4)\nfind(5)\n",
    "many.txt": "row\n" * 1000,
}
SEARCHES = {
    r"grep(r'find\(')": ".github/ci.yml:1:run: find(x)\nsrc/a.py:2:find(3)\nsrc/deep/b.ts:2:find(5)",
    "grep('find', glob='*.py', context=1)": "src/a.py-1-before\nsrc/a.py:2:find(3)\nsrc/a.py-3-after",
    "grep('find', glob='src/**/*.{py,ts}', i=True, output_mode='count')": "src/a.py:1\nsrc/deep/b.ts:2",
    "grep('find', 'src', '!deep', output_mode='files_with_matches')": "src/a.py",
    "grep('(?<=d.)3.$', 'src/*.py')": "src/a.py:2:find(3)",
    r"grep('4.\nfind', 'src')": "src/deep/b.ts:1:FIND(4)\nsrc/deep/b.ts:2:find(5)",
    "grep('find', type='ts')": "src/deep/b.ts:2:find(5)",
    "grep('find', glob='src/**', type='py')": "src/a.py:2:find(3)",
    "grep('find', 'data.bin')": "data.bin:1:\\x00find(2)",
    "grep('find', [])": "[No matches.]",
    "grep('--nothing')": "[No matches.]",
    "len(grep('row').splitlines())": "1000",
}


@pytest.mark.parametrize("has_ripgrep", [True, False])
def test_searches_give_the_same_with_and_without_ripgrep(whorl, has_ripgrep):
    if has_ripgrep and not shutil.which("rg"):
        pytest.skip("ripgrep is not installed")
    subprocess.run(["git", "init", "-q", whorl.project], check=True)
    for name, text in FILES.items():
        (whorl.project / name).parent.mkdir(parents=True, exist_ok=True)
        (whorl.project / name).write_bytes(text.encode())
    (programs := whorl.project / ".git" / "bin").mkdir()
    for name in ["git", "rg"] if has_ripgrep else ["git"]:
        (programs / name).symlink_to(shutil.which(name))
    _, many, plain, missing, *results = whorl.cells(
        f"os.environ['PATH'] = {str(programs)!r}",
        "grep('row')",
        "grep('find(3')",
        "grep('a', 'nowhere')",
        *SEARCHES,
    )
    assert results == list(SEARCHES.values())
    assert many.count("\n") == 200 and "800 more lines not shown" in many
    assert plain.startswith("src/a.py:2:find(3)") and "plain text" in plain
    assert "FileNotFoundError" in missing
