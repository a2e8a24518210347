"""Finding the hosts that package tools' settings name."""

import pytest

from whorl.core.hosts import package_settings, remotes

MAVEN = """<?xml version="1.0" encoding="UTF-8"?>
<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><!-- <url>https://no.test</url> -->
<mirrors><mirror><url> https://a.test/maven </url></mirror></mirrors>
<profiles><profile><repositories><repository><url>https://${env.WHERE}/</url></repository></repositories></profile></profiles>
</settings>"""
USERS = {
    ".config/pip/pip.conf": "[global]\n# index-url = https://no.test\nextra-index-url =\n  https://me:p%40w@a.test/s\n  https://B.test:8443/\nproxy = http://no.test:1",
    ".config/uv/uv.toml": 'index-url = "https://a.test"\npublish-url = "https://no.test"\n[[index]]\nurl = "https://b.test/simple"',
    ".npmrc": "; registry=https://no.test\n@x:registry = https://a.test/\n//b.test/:_authToken=t\ninit-author-url=https://no.test\nhttps-proxy=http://no.test:1",
    ".yarnrc": 'registry "https://a.test"\n"@x:registry" "https://${WHERE}"',
    ".yarnrc.yml": "npmRegistryServer: https://a.test\nnpmScopes:\n  x:\n    npmRegistryServer: 'https://b.test'",
    ".cargo/config.toml": '[registries.x]\nindex = "sparse+https://a.test/i/"\n[source.y]\nregistry = "ssh://git@b.test/i"\n[env]\nX = "https://no.test"',
    ".config/go/env": "GOPROXY=https://a.test,direct\nGOPRIVATE=b.test/team,*",
    ".m2/settings.xml": MAVEN,
    ".gradle/init.gradle": "// maven { url 'https://no.test' }\nmaven { url 'https://a.test' }\nmaven(\"https://b.test\")",
    ".condarc": "channels:\n  - conda-forge\n  - https://a.test/c\nchannel_alias: https://b.test\nproxy_servers:\n  http: http://no.test:1",
}
PROJECTS = {
    "pyproject.toml": '[project.urls]\nhome = "https://no.test"\n[[tool.uv.index]]\nurl = "https://a.test"',
    "requirements.txt": "--extra-index-url=https://a.test/s\n-i https://pypi.org/simple\nx  # https://no.test",
    "pom.xml": "<project><url>https://no.test</url><repository><url>https://a.test</url></repository></project>",
    "Gemfile": "source 'https://a.test' do\nend",
    ".gitmodules": '[submodule "x"]\n\tpath = x\n\turl = git@a.test:x.git',
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def found(home, warn=pytest.fail, **env):
    hosts = package_settings.users_own({"HOME": str(home), **env}, home / "project", warn).hosts
    return {host for host in hosts if host.endswith(".test")}  # this machine's own files may name others


@pytest.mark.parametrize("name", USERS)
def test_a_users_file_names_its_registries_and_nothing_else(tmp_path, name):
    for text in (USERS[name], "\ufeff" + USERS[name].replace("\n", "\r\n")):
        write(tmp_path / name, text)
        assert found(tmp_path, WHERE="b.test") == {"a.test", "b.test"}


@pytest.mark.parametrize("name", PROJECTS)
def test_a_projects_file_asks_for_its_hosts(tmp_path, name):
    write(tmp_path / name, PROJECTS[name])
    assert package_settings.asked_for(tmp_path, pytest.fail) == {"host a.test": True}


def test_variables_count_but_not_a_file_that_they_name_in_the_project(tmp_path):
    write(config := tmp_path / "project/pip.conf", "[global]\nindex-url = https://no.test")
    env = {"PIP_CONFIG_FILE": str(config), "DATABASE_URL": "https://no.test", "PIP_PROXY": "http://no.test:1"}
    env |= {"npm_config_registry": "https://a.test", "GOPROXY": "https://b.test|https://c.test"}
    assert found(tmp_path, **env) == {"a.test", "b.test", "c.test"}


def test_a_malformed_file_is_named_without_its_text(tmp_path):
    write(tmp_path / ".pip/pip.conf", "\nindex-url = https://me:hunter2@a.test")
    warnings = []
    assert found(tmp_path, warnings.append) == set()
    assert "pip.conf is malformed at line 2" in warnings[0] and "hunter2" not in warnings[0]


def test_each_form_of_a_remotes_address_gives_its_host():
    for address in ("https://me:pw@a.test:8/x", "ssh://git@A.test:22/x", "git@a.test:x", "a.test:/x"):
        assert remotes.remote_at(address) == remotes.Remote("a.test", not address.startswith("https"))
    for path in ("/srv/x.git", "../a:b", "file:///x", "ext::sh -c x", "-oProxyCommand=x:y"):
        assert remotes.remote_at(path) is None
