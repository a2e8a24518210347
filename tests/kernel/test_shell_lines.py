"""Where a `!` command ends, what is substituted in it, and which failures the model sees."""

import os

import pytest

from testbed.scripted import run

pytestmark = pytest.mark.warm


def results(whorl, *cells):
    """What the model sees of these cells, which it sends in one reply."""
    whorl.cells(run(*cells))
    return whorl.model.requests[-1].results


def check(whorl, expected):
    assert dict(zip(expected, results(whorl, *expected), strict=True)) == expected


def test_a_here_document_is_written_and_its_body_is_not_run(whorl):
    assert whorl.cells("!cat > f.py <<'PY'\nprint('ran')\nPY") == ["(no output)"]
    assert (whorl.project / "f.py").read_text() == "print('ran')\n"


def test_here_documents_of_every_form(whorl):
    check(
        whorl,
        {
            "x = 1\n!cat <<'E'\n{x} $x it's \"\"\"\n!ls\n%pwd\n    a\n  b?\nE\nx": '{x} $x it\'s """\n!ls\n%pwd\n    a\n  b?\n1',
            "!cat <<E\n{x} $x \\$x '$x' $(echo {x})\nE": "{x} 1 $x '1' 1",
            '!cat <<"E N D" | tr a b\n$x a\nE N D': "$x b",
            "!cat <<\\E\n$x\nE": "$x",
            "!cat <<-E\n\ta\n\tE": "a",
            "!cat <<A; cat <<'B'\n$x\nA\n$x\nB": "1\n$x",
            "lines = !cat <<E\na\nb\nE\nlines": "['a', 'b']",
            "!!cat <<E\na\nE": "['a']",
            "if x:\n    lines = !cat <<E\n    a\n\n      b\n    E\n    print(lines)": "['a', '', '  b']",
            "if x:\n    lines = !cat <<E\na\n    b\nE\n    print(lines)": "['a', '    b']",
            "!echo \"$(cat <<'E'\nit's {x} (\nE\n)\"": "it's {x} (",
            "%%capture kept\n!cat <<E\na\nE": "(no output)",
            "kept.stdout": "'a\\n'",
            "!cat <<E\r\na\r\nE\r\nx": "a\n1",
            "!cat <<< here; echo $((1 << 2)) '<<E' # it's <<E\nx": "here\n4 <<E\n1",
        },
    )


def test_a_command_goes_on_until_the_shell_has_all_of_it(whorl):
    check(
        whorl,
        {
            "!echo 'a\nb' \"c\nd\"\n1": "a\nb c\nd\n1",
            "!echo a \\\n  b\\\nc": "a bc",
            "!echo a |\n  tr a b &&\n\n  echo c\n1": "b\nc\n1",
            "!for n in 1 2; do\n  if [ $n = 2 ]; then\n    echo $n\n  fi\ndone\n1": "2\n1",
            "!case a in\n  a) echo yes;;\nesac": "yes",
            "!echo $(\necho a\n) `echo b\n`": "a b",
            "!f() {\necho a\n}; f": "a",
            "for n in (1, 2):\n    !echo {n} &&\n    echo b\n1": "1\nb\n2\nb\n1",
            "'a=!b' in 'x = !it'  # y = !no": "False",
            "%%bash\ncase a in a) x=!b;; esac; echo $x": "!b",
            "!echo done if for what?": "done if for what?",
            "text = '''\n!cat <<E\nx = !it's\n'''\nlen(text), (1\n!= 2)": "(20, True)",
        },
    )


def test_lines_after_a_long_command_keep_their_numbers(whorl):
    assert "line 4\n    1 / 0" in whorl.cells("!cat <<E\na\nE\n1 / 0")[0]


def test_an_unfinished_or_malformed_command_stops_the_cell_before_any_of_it_runs(whorl):
    (whorl.project / "f").write_text("kept")
    causes = {
        "!cat > f <<'PY'\nprint(1)": "only PY",
        "!cat > f <<PY\nprint(1)\n  PY": "only PY",
        "!cat > f <<A <<B\nA": "only B",
        "!echo it's > f": "closing '",
        '!echo "a > f': 'closing "',
        "!echo $(ls > f": "closing )",
        "!echo > f \\": "backslash",
        "!echo > f &&": "after | or &&",
        "!for n in 1; do\necho > f": "done",
        "!echo > f |\nprint(1)": "unexpected token",
        "!echo > f; fi": "unexpected token",
        "!done 'with it'": "unexpected token",
        "!while true": "its end",
    }
    refusals = results(whorl, *(f"open('ran', 'w')\n{cell}" for cell in causes), "%sx cat > f <<E\nprint(1)")
    assert "only E" in refusals.pop()
    for refusal, cause in zip(refusals, causes.values(), strict=True):
        assert "Nothing ran: the ! command on line 2" in refusal and cause in refusal
    assert (whorl.project / "f").read_text() == "kept" and not (whorl.project / "ran").exists()


def test_quoted_text_is_never_substituted(whorl):
    whorl.cells("name = 'Bob'", "!echo 'Hello {name}' > template.txt")
    assert (whorl.project / "template.txt").read_text() == "Hello {name}\n"
    check(
        whorl,
        {
            "name = 'Bob'; n = 3\n!echo \"it's\" {name} '$name' $'\\'{name}' \\{name} \\$name": "it's Bob $name '{name} {name} $name",
            "!echo a | awk '{n}{print}'; echo {name,n} {1..{n}} x${name}y": "a\nname n 1 2 3 xy",
            "!sh -c 'echo x$name'; echo \"$name's\" --name=$name # {name.nope}": "x\nBob's --name=Bob",
            "%%bash\necho {name} x$name": "{name} x",
            "%%writefile '{name}.txt'\n{name}": "Wrote {name}.txt (1 line).",
            "%%writefile {name}.txt\n{name}": "Wrote Bob.txt (1 line).",
        },
    )


def test_the_model_is_told_when_a_reference_may_not_do_what_it_meant(whorl):
    double, single, whole = results(whorl, "cmd = 'echo a'\n!echo \"{cmd}\"", "!cat '{cmd}'", "!{cmd}")
    assert double.startswith("{cmd}\n") and "stayed as text" in double and "stayed as text" in single
    assert "exit code 127" in whole and "one word" in whole


def test_a_value_stays_text_wherever_it_is_put(whorl):
    value = "a  'b\" $(touch ran) `touch ran`; touch ran * \\ {other} $other\nE\n> ran"
    forms = [
        "!printf %s {v} > 0",
        "!printf %s $v > 1",
        '!printf %s "$v" > 2',
        '!printf %s "`printf %s {v}`" > 3',
        "!head -c -1 > 4 <<E\n$v\nE",
        "x = !printf %s {v} > 5",
        "!!printf %s {v} > 6",
        "%sx printf %s {v} > 7",
        "%alias put printf\n%put %s {v} > 8",
        '%%bash -s {v}\nprintf %s "$1" > 9',
        '%%script sh -s {v}\nprintf %s "$1" > 10',
        "def put(inner):\n    %sx printf %s {inner} > 11\nput(v)",
    ]
    results(whorl, f"v = {value!r}; other = 'wrong'", *forms)
    assert {path.name: path.read_text() for path in whorl.project.iterdir()} == {
        str(number): value for number in range(len(forms))
    }


def test_a_list_gives_a_word_for_each_item_and_magics_take_values_whole(whorl):
    (whorl.project / "a {d} b").mkdir()
    words, _, place, pip = results(
        whorl, "d = 'a {d} b'; names = [d, '']\n!printf '<%s>' {names}", "%cd {d}", "!pwd", "%pip {d}"
    )
    assert (words, place) == ("<a {d} b><>", str(whorl.project / "a {d} b"))
    assert 'unknown command "a {d} b"' in pip


def test_a_failure_that_no_code_read_is_shown(whorl):
    note = "[`exit 7` failed with exit code 7.]"
    assert whorl.cells("await bash('exit 7')\nprint('deployed')") == [f"deployed\n\n{note}"]
    cells = [
        "import asyncio\nboth = await asyncio.gather(bash('exit 7'), bash('true'))",
        "async def deploy():\n    return await bash('exit 7')\nr = await deploy()",
        "r = asyncio.run(deploy())",
        "r = await bash('exit 7'); print(r.output, r.timed_out)",
        "await bash('exit 7'); 1 / 0",
        "await bash('exit 7');",
        "job = bash('exit 7')\nwhile not job.poll(): pass",
        "lines = !exit 7",
        "%%capture\n!exit 7",
    ]
    for result in results(whorl, *cells):
        assert result.endswith(note)


def test_a_failure_comes_with_its_unread_output_and_survives_a_timeout(whorl):
    unread, read, slow, stopped = whorl.cells(
        "lines = !echo bro''ken; exit 1",
        "text = (await bash('echo bro\"\"ken; exit 1')).output",
        "r = await bash('sleep 999', timeout=0.05)",
        run("await bash('exit 7'); await bash('sleep 999')", timeout=1),
    )
    assert unread.endswith("Its last output:\nbroken]") and "exit code 1" in read and "broken" not in read
    assert slow == "[`sleep 999` timed out, with exit code 124.]"
    assert stopped.count("exit code") == 1 and "exit code 7" in stopped


def test_a_failed_job_is_shown_when_a_later_cell_takes_its_result_unread(whorl):
    os.mkfifo(whorl.project / "gate")
    later = whorl.cells("job = bash('cat gate; exit 7')", "!echo > gate\nr = await job")[1]
    assert "exit code 7" in later


def test_a_failure_that_was_read_or_caused_on_purpose_adds_nothing(whorl):
    check(
        whorl,
        {
            "r = await bash('exit 7')\nif r.exit_code: print('handled')": "handled",
            "print(await bash('exit 7'))": "[exit code 7]",
            "[await bash('exit 7')]": "[[exit code 7]]",
            "(await bash('sleep 999', timeout=0.05)).timed_out": "True",
            "r = bash('sleep 999').kill()": "(no output)",
        },
    )


def test_many_failures_take_few_lines(whorl):
    same, different, script = results(
        whorl,
        "for _ in range(20): await bash('exit 7')\npass",
        "for n in range(20): await bash(f'exit 7 # {n}')\npass",
        "%%bash\nfor n in $(seq 500); do false; done\n" + "".join(f"test {n} = 0\n" for n in range(9)) + ":",
    )
    assert same == "[`exit 7` failed with exit code 7 (20 times).]"
    assert different.count("\n") == 5 and different.endswith("[15 more commands failed, with exit code 7.]")
    assert script.count("`false`") == 1 and script.count("\n") <= 5


def test_a_failure_in_the_middle_of_a_script_is_shown_and_changes_nothing(whorl):
    note = "[`sh -c 'exit 3'` failed with exit code 3, and the script went on.]"
    check(
        whorl,
        {
            "%%bash\nsh -c 'exit 3'\necho $? $_ ${PIPESTATUS[0]} $LINENO": f"3 exit 3 3 2\n\n{note}",
            "!sh -c 'exit 3'; echo deployed": f"deployed\n\n{note}",
            "%%bash -ux\nsh -c 'exit 3'\n:": f"+ sh -c 'exit 3'\n+ :\n\n{note}",
            "%%bash\nsh -c 'exit 3'\nfalse": f"[exit code 1]\n\n{note}",
            "%%bash\nfalse || echo a\nif false; then :; fi\nn=0; ((n++))\necho b": "a\nb",
        },
    )


def test_a_failure_inside_a_pipeline_is_shown_and_changes_nothing(whorl):
    note = "[In the pipeline that ends with `tail -1`, a command failed with exit code 3.]"
    failing = "sh -c 'echo a; exit 3' | tail -1"
    check(
        whorl,
        {
            f"!{failing}": f"a\n\n{note}",
            f"lines = !{failing}": note,
            f"%%bash -eu\nIFS=,\n{failing}\necho $? ${{PIPESTATUS[@]}} | cat\n: b; echo $_": f"a\n0 3 0\nb\n\n{note}",
            f"%%bash\ntrap 'echo mine' EXIT\n{failing}\nexit 4": f"a\nmine\n[exit code 4]\n\n{note}",
            f"!for n in $(seq 6000); do :; done; {failing}": f"a\n\n{note}",
            "!env | grep -c _whorl_; :": "0\n\n[`grep -c _whorl_` failed with exit code 1, and the script went on.]",
            "%%bash -x\n: || echo '|'": "+ :",
            "!: | :; sh -c 'exit 7'; echo $_": "exit 7\n\n[`sh -c 'exit 7'` failed with exit code 7, and the script went on.]",
            "!: | :; sh -c 'exit 7'": "[exit code 7]",
            "!yes | head -1; echo a | grep b": "y\n[exit code 1]",
        },
    )
