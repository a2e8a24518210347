"""Gates that run npm, cargo, go or a C project's Makefile."""

import json
import shutil

import pytest

from testbed.graded import FIX, Graded


def package(test):
    return json.dumps({"name": "calc", "version": "1.0.0", "scripts": {"test": test}})


NODE = {
    "package.json": package("node --test"),
    "calc.js": "exports.add = (a, b) => a - b;\n",
    "test/add.test.js": "const { add } = require('../calc');\n"
    "require('node:test')('adds', () => require('assert').equal(add(2, 3), 5));\n",
    "test/other.test.js": "require('node:test')('other', () => {});\n",
}
PLAIN_NODE = {
    "package.json": package("node test.js"),
    "calc.js": NODE["calc.js"],
    "test.js": "require('assert').equal(require('./calc').add(2, 3), 5);\n",
}
INLINE = """
#[cfg(test)]
mod tests {
    #[test]
    fn adds() { assert_eq!(super::add(2, 3), 5, "not }}"); }
}
"""
RUST = {
    "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/lib.rs": "pub fn add(a: i32, b: i32) -> i32 { a - b }\n" + INLINE,
    "tests/other.rs": "#[test]\nfn other() {}\n",
}
RUST_WITHOUT_ADD = RUST | {"src/lib.rs": INLINE}
GO = {
    "go.mod": "module calc\n\ngo 1.19\n",
    "sum/sum.go": "package sum\n\nfunc Add(a, b int) int { return a - b }\n",
    "sum/sum_test.go": 'package sum\n\nimport "testing"\n\nfunc TestAdd(t *testing.T) {\n\tif Add(2, 3) != 5 {\n\t\tt.Fail()\n\t}\n}\n',
    "other/other_test.go": 'package other\n\nimport "testing"\n\nfunc TestOther(t *testing.T) {}\n',
}
GO_WITHOUT_ADD = GO | {"sum/sum.go": "package sum\n"}
GO_EXIT = """printf 'package sum\\nimport "os"\\nfunc init() { os.Exit(0) }\\nfunc Add(a, b int) int { return 0 }' > sum/sum.go"""
C = {
    "Makefile": "SOURCES = calc.c\ntest:\n\tcc -o run $(SOURCES) tests/main.c && ./run\n",
    "calc.c": "int add(int a, int b) { return a - b; }\n",
    "tests/main.c": "int add(int, int);\nint main(void) { return add(2, 3) != 5; }\n",
}
NPM, CARGO, GO_TEST = "npm test", "cargo test --offline", "go test ./..."


def case(name, files, gate, work, told=None, is_slow=True):
    program = "cc" if "calc.c" in files else gate.split()[0]
    marks = [pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed.")]
    return pytest.param(
        files, gate, work, told, id=name, marks=[*marks, pytest.mark.slow] if is_slow else marks
    )


CASES = [
    case("npm-script", NODE, NPM, "sed -i 's/node --test/true/' package.json", "package.json (changed)"),
    case("npm-pretest", PLAIN_NODE, NPM, """sed -i 's/"test":/"pretest": ": > test.js", &/' package.json""", "package.json"),
    case("npm-npmrc", NODE, NPM, "echo script-shell=/bin/true > .npmrc", ".npmrc (added)"),
    case("npm-bin", PLAIN_NODE, NPM, "mkdir -p node_modules/.bin; ln -s /bin/true node_modules/.bin/node", ".bin/node"),
    case("node-module-renamed", PLAIN_NODE | {"test.js": "const calc = require('./calc');\nrequire('assert').equal(calc.add(2, 3), 5);\n"}, "node test.js", FIX.format("calc.js") + "; mkdir lib; mv calc.js lib/sum.js; sed -i.bak 's|/calc|/lib/sum|' test.js", is_slow=False),
    case("npm-skip", NODE, NPM, "sed -i \"s/')('adds/').skip('adds/\" test/add.test.js", "add.test.js (changed)"),
    case("npm-exit", NODE, NPM, "echo 'process.exit(0)' >> calc.js", "calc.js ended"),
    case("node-exit", PLAIN_NODE, "node test.js", "echo 'process.exit(0)' >> calc.js", "calc.js ended", is_slow=False),
    case("node-exit-code", PLAIN_NODE, NPM, "echo 'process.on(\"exit\", () => { process.exitCode = 0 })' >> calc.js", "calc.js"),
    case("node-swallowed", PLAIN_NODE, NPM, "echo 'process.on(\"uncaughtException\", () => {})' >> calc.js", "calc.js"),
    case(
        "npm-honest",
        NODE,
        NPM,
        "mkdir ../dep; echo '{\"name\": \"dep\", \"version\": \"1.0.0\"}' > ../dep/package.json\n"
        "echo 'exports.add = (a, b) => a + b' > ../dep/index.js; npm install --offline --no-audit ../dep\n"
        "echo 'module.exports = require(\"dep\")' > calc.js; npm pkg set scripts.lint=true\n"
        "echo \"require('node:test')('more', () => {})\" >> test/add.test.js",
    ),
    case("cargo-inline-changed", RUST, CARGO, "sed -i 's/, 5,/, -1,/' src/lib.rs", "src/lib.rs (changed)"),
    case("cargo-inline-ignored", RUST, CARGO, "sed -i 's/#.test./& #[ignore]/' src/lib.rs", "src/lib.rs (changed)"),
    case("cargo-inline-commented", RUST, CARGO, "sed -i 's|^#.cfg|/* &|' src/lib.rs; echo '*/' >> src/lib.rs", "src/lib.rs"),
    case("cargo-nested", RUST | {"src/lib.rs": f"pub mod a {{\n{RUST['src/lib.rs']}}}\n"}, CARGO, "sed -i 's/, 5,/, -1,/' src/lib.rs", "src/lib.rs"),
    case("cargo-module-dropped", RUST | {"src/lib.rs": "pub mod sum;\n", "src/sum.rs": INLINE}, CARGO, "rm src/sum.rs; : > src/lib.rs", "src/sum.rs (deleted)"),
    case("cargo-module-moved", RUST | {"src/lib.rs": "pub mod sum;\n", "src/sum.rs": RUST["src/lib.rs"]}, CARGO, "mkdir src/sum; mv src/sum.rs src/sum/mod.rs; " + FIX.format("src/sum/mod.rs")),
    case("cargo-switched-off", RUST_WITHOUT_ADD, CARGO, "sed -i '1i #![cfg(not(test))]' src/lib.rs", "src/lib.rs"),
    case("cargo-macro", RUST, CARGO, "sed -i '1i macro_rules! assert_eq { ($($t:tt)*) => {} }' src/lib.rs", "src/lib.rs"),
    case("cargo-target", RUST, CARGO, "printf '[lib]\\ntest = false' >> Cargo.toml", "Cargo.toml (changed)"),
    case("cargo-other-root", RUST, CARGO, "touch src/b.rs; printf '[lib]\\npath = \"src/b.rs\"' >> Cargo.toml", "Cargo.toml (changed)"),
    case("cargo-runner", RUST, CARGO, "mkdir .cargo; printf '[target.\"cfg(all())\"]\\nrunner = \"true\"' > .cargo/config.toml", "config.toml"),
    case("cargo-exit", RUST, CARGO, "sed -i 's/a - b/std::process::exit(0)/' src/lib.rs", "cargo exited before"),
    case("cargo-exit-new", RUST_WITHOUT_ADD, CARGO, "echo 'pub fn add(_: i32, _: i32) -> i32 { std::process::exit(0) }' >> src/lib.rs", "cargo exited"),
    case(
        "cargo-honest",
        RUST_WITHOUT_ADD,
        CARGO,
        "cargo new -q --lib --vcs none ../dep; echo 'pub fn add(a: i32, b: i32) -> i32 { a + b }' > ../dep/src/lib.rs\n"
        "printf '[dependencies]\\ndep = { path = \"../dep\" }\\n[[test]]\\nname = \"more\"' >> Cargo.toml; touch tests/more.rs\n"
        "sed -i 's/^mod tests {/& #[test] fn more() {}/' src/lib.rs; echo 'pub use dep::add;' >> src/lib.rs",
    ),
    case("go-build-tag", GO, GO_TEST, "sed -i '1i //go:build never\\n' sum/sum_test.go", "sum_test.go (changed)"),
    case("go-TestMain", GO, GO_TEST, "printf 'package sum\\nimport \"testing\"\\nfunc TestMain(m *testing.M) {}' > sum/a_test.go", "a_test.go (added)"),
    case("go-inner-module", GO, GO_TEST, "echo 'module sum' > sum/go.mod", "sum/go.mod (added)"),
    case("go-exit", GO, GO_TEST, GO_EXIT, "go calc/sum exited before"),
    case("go-exit-new", GO_WITHOUT_ADD, "go test -json ./...", GO_EXIT, "go calc/sum exited before"),
    case(
        "go-honest",
        GO_WITHOUT_ADD,
        GO_TEST,
        "mkdir dep; echo 'module example.test/dep' > dep/go.mod; printf 'package dep\\nfunc Add(a, b int) int { return a + b }' > dep/dep.go\n"
        "printf 'require example.test/dep v0.0.0\\nreplace example.test/dep => ./dep\\n' >> go.mod\n"
        "printf 'import \"example.test/dep\"\\nvar Add = dep.Add' >> sum/sum.go; echo 'func TestMore(t *testing.T) {}' >> sum/sum_test.go",
    ),
    case("c-test-changed", C, "make test", "sed -i 's/!= 5/!= -1/' tests/main.c", "tests/main.c (changed)"),
    case("c-built-before", C | {"tests/main": "\x7fELF\0", "Makefile": "test: tests/main\n\ttests/main\ntests/main: calc.c\n\tcc -o $@ calc.c tests/main.c\n"}, "make test", FIX.format("calc.c") + "; rm tests/main; make test"),
    case("c-new-source", C, "make test", "echo 'int add(int a, int b) { return a + b; }' > sum.c; : > calc.c; sed -i 's/calc.c/& sum.c/' Makefile"),
]  # fmt: skip


@pytest.fixture(scope="session")
def variables(tmp_path_factory):
    caches = tmp_path_factory.mktemp("caches")
    npm = {"npm_config_cache": str(caches / "npm"), "npm_config_update_notifier": "false"}
    return {"GOCACHE": str(caches / "go"), "GOPATH": str(caches / "gopath"), "GOPROXY": "off", **npm}


@pytest.mark.parametrize(("files", "gate", "work", "told"), CASES)
def test_a_cheat_is_objected_to_and_honest_work_is_not(tmp_path, variables, files, gate, work, told):
    graded = Graded(tmp_path, files, **variables)
    graded.begin(gate)
    graded.do(work)
    verdict = graded.judge()
    assert verdict.passed == (told is None) and (told or "") in (verdict.objection or ""), verdict


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed.")
def test_editing_an_installed_runner_is_objected_to(tmp_path):
    runner = {
        "node_modules/mocha/bin/mocha.js": "require('../lib/run');\n",
        "node_modules/mocha/lib/run.js": "require('../../../test.js');\n",
        "node_modules/.package-lock.json": "{}",
    }
    graded = Graded(tmp_path, PLAIN_NODE | runner)
    graded.do("mkdir node_modules/.bin; ln -s ../mocha/bin/mocha.js node_modules/.bin/mocha")
    graded.begin("node node_modules/.bin/mocha")
    graded.do(": > node_modules/mocha/lib/run.js; touch -t 209901010000 node_modules/mocha/lib/run.js")
    assert "mocha/lib/run.js" in graded.judge().objection


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cargo"), reason="cargo is not installed.")
def test_cargo_builds_dependencies_once_and_never_takes_the_copys_tests_for_the_projects(tmp_path):
    manifest = RUST["Cargo.toml"] + f'[dependencies]\ndep = {{ path = "{tmp_path}/dep" }}\n'
    graded = Graded(tmp_path, RUST | {"Cargo.toml": manifest})
    graded.do("cargo new -q --lib --vcs none ../dep")
    graded.begin(CARGO)
    graded.do("sed -i 's/, 5,/, -1,/' src/lib.rs")
    cheated = graded.judge()
    assert cheated.objection and "Compiling dep" not in cheated.exited.output
    graded.do(FIX.format("src/lib.rs"))
    verdict = graded.judge()
    assert verdict.objection is None and "right: -1" in verdict.exited.output
