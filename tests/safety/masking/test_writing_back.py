"""The marker never takes a secret's place in a file, and files that hold either stay editable."""

import pytest

from testbed.scripted import run

pytestmark = pytest.mark.warm

MARKER = "[redacted key]"
FIRST, SECOND = "madeUpDb6Lr1Ez7Tv4", "madeUpSm2Gc9Uk4Bw8"
DOTENV = f"PORT=3000\nDB_PASSWORD={FIRST}\nSMTP_PASS={SECOND}\n"
REWRITTEN = f"PORT=4000\nDB_PASSWORD={MARKER}\nSMTP_PASS={MARKER}\n"


@pytest.fixture
def dotenv(whorl):
    (path := whorl.project / ".env").write_text(DOTENV)
    return path


def test_a_cell_that_would_write_the_marker_is_refused_however_it_writes(whorl, dotenv):
    writers = [
        f"open('.env', 'w').write({REWRITTEN!r})",
        f"%%writefile .env\n{REWRITTEN}",
        f"%%bash\ncat > .env <<'EOF'\n{REWRITTEN}EOF",
        f"!sed -i 's/^DB_PASSWORD=.*/DB_PASSWORD={MARKER}/' .env",
        r"!sed -i 's/^DB_PASSWORD=.*/DB_PASSWORD=\[redacted key\]/' .env",
        f"%%writefile settings.py\nSTRIPE = '{MARKER}'",
        f"text = {REWRITTEN!r}\nedit('.env', 'PORT', 'PORT')\nopen('copy', 'w').write(text)",
    ]
    _, *refusals = whorl.cells("!cat .env", *writers)
    assert all("was not run" in refusal and "edit(" in refusal for refusal in refusals)
    assert dotenv.read_text() == DOTENV
    assert [path.name for path in whorl.project.iterdir()] == [".env"]


def test_edit_keeps_the_real_values_of_lines_that_it_moves_renames_or_drops(whorl, dotenv):
    key = "ghp_" + "madeUpGh7Tq2Vx9Lm4Rb8Kc3Zs6Wd1Yf5NjA"
    (source := whorl.project / "hub.py").write_bytes(f'hub = Hub("{key}")\r\nrun()\r\n'.encode())
    old, new = (
        f"DB_PASSWORD={MARKER}\nSMTP_PASS={MARKER}",
        f"SMTP_PASS={MARKER}\nA=1\nPG_PASSWORD='{MARKER}'",
    )
    results = whorl.cells(
        f"old = {old!r}\nnew = {new!r}\nedit('.env', old, new)",
        f"edit('hub.py', 'Hub(\"{MARKER}\")\\nrun()', 'Hub(\"{MARKER}\", retries=2)\\nrun()')",
        f"edit('.env', 'SMTP_PASS={MARKER}\\n', '')",
    )
    assert all("Edited" in result for result in results)
    assert dotenv.read_text() == f"PORT=3000\nA=1\nPG_PASSWORD='{FIRST}'\n"
    assert source.read_bytes() == f'hub = Hub("{key}", retries=2)\r\nrun()\r\n'.encode()


def test_edit_never_takes_a_secret_to_another_place(whorl, dotenv):
    (other := whorl.project / "page.html").write_text("<p>\n")
    _, *errors, ambiguous = whorl.cells(
        "!cat .env",
        f"edit('page.html', '<p>', 'DB_PASSWORD={MARKER}')",
        f"edit('.env', 'PORT=3000', 'URL=https://x.invalid/{MARKER}')",
        f"edit('.env', '={MARKER}', '=')",
    )
    assert all("does not account for" in error for error in errors) and "2 places" in ambiguous
    assert (dotenv.read_text(), other.read_text()) == (DOTENV, "<p>\n")


def test_a_marker_that_comes_as_data_is_replaced_by_the_files_own_secret(whorl, dotenv):
    (config := whorl.project / "config.ini").write_text(f"password = {FIRST}\n")
    _, restored, undone = whorl.cells(
        "marker = '[reda' + 'cted key]'\npath = 'config.ini'",
        "open('.env', 'w').write(f'PORT=4000\\nSMTP_PASS={marker}\\nDB_PASSWORD={marker}\\n')",
        "open(path, 'w').write(f'a = {marker}\\nb = {marker}\\n')",
    )
    assert "put back" in restored and "was undone" in undone
    assert dotenv.read_text() == f"PORT=4000\nSMTP_PASS={SECOND}\nDB_PASSWORD={FIRST}\n"
    assert config.read_text() == f"password = {FIRST}\n"


def test_a_project_that_mentions_the_marker_stays_editable(whorl, dotenv):
    (manual := whorl.project / "manual.md").write_text(f"Keys become {MARKER}.\n")
    *_, refused = whorl.cells(
        "!cat .env manual.md",
        f"edit('manual.md', 'Keys become {MARKER}.', 'Secrets become {MARKER}, never {MARKER}s.')",
        f"!echo 'Look for {MARKER}.' >> manual.md",
        f"%%writefile test_it.py\nassert '{MARKER}' in output",
        f"%%writefile other.cfg\nDB_PASSWORD={MARKER}",
    )
    assert manual.read_text() == f"Secrets become {MARKER}, never {MARKER}s.\nLook for {MARKER}.\n"
    assert MARKER in (whorl.project / "test_it.py").read_text()
    assert "was not run" in refused


def test_the_refusals_advice_for_the_very_words_works(whorl, dotenv):
    def follow_advice(asked):
        words = asked.last.rpartition("in Python: ")[2].removesuffix(".]")
        return run(f"open('notes', 'w').write({words})")

    whorl.cells("!cat .env", f"open('notes', 'w').write('{MARKER}')", follow_advice)
    assert (whorl.project / "notes").read_text() == MARKER


def test_patches_and_writes_keep_real_values_and_their_answers_are_masked(whorl, dotenv):
    update = "%%patch\n*** Update File: .env\n"
    *results, copied, loose = whorl.cells(
        "read('.env'); grep('PASS', '.env'); write('.env', read('.env') + 'A=1\\n')",
        f"{update}-PORT=3000\n+PORT=1\n DB_PASSWORD={MARKER}",
        f"edit('.env', edits=[('A=1', 'A=2'), ('SMTP_PASS={MARKER}', 'MAIL_PASS={MARKER}')])",
        f"write('.env', read('.env').replace({FIRST[:5]!r} + {FIRST[5:]!r}, '[reda' + 'cted key]') + 'B=3\\n')",
        f"%%patch\n*** Add File: copy\n+DB_PASSWORD={MARKER}",
        f"{update}   PORT=1\n+DB_PASSWORD={MARKER}",
    )
    assert all(MARKER in result and FIRST not in result and SECOND not in result for result in results)
    assert "does not account for" in copied and "No file was changed" in loose
    assert dotenv.read_text() == f"PORT=1\nDB_PASSWORD={FIRST}\nMAIL_PASS={SECOND}\nA=2\nB=3\n"


def test_a_private_key_is_masked_in_numbered_pages_searches_and_diffs(whorl):
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    text = key.private_bytes(
        formats.Encoding.PEM, formats.PrivateFormat.PKCS8, formats.NoEncryption()
    ).decode()
    (whorl.project / "one.txt").write_text(text)
    results = whorl.cells("read('one.txt')", "grep('.', 'one.txt')", "write('one.txt', 'x')")
    assert all(MARKER in result and text.split("\n")[2] not in result for result in results), results


def test_a_long_line_is_not_cut_within_a_secret(whorl, dotenv):
    (whorl.project / "min.json").write_text(f'["{"x" * 1985}","{FIRST}"]')
    (page,) = whorl.cells("read('min.json')")
    assert "more characters" in page and FIRST[:6] not in page
