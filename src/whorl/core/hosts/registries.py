"""The public package registries, with the hosts that their downloads come from.

A host on which anyone can read a log of requests, such as a whole cloud's storage, does not belong here.
"""

_BY_KIND = {
    "Python": "pypi.org pypi.python.org files.pythonhosted.org download.pytorch.org download-r2.pytorch.org "
    "pypi.nvidia.com www.piwheels.org",
    "JavaScript": "registry.npmjs.org registry.npmjs.com registry.yarnpkg.com repo.yarnpkg.com nodejs.org "
    "jsr.io npm.jsr.io",
    "Rust": "crates.io index.crates.io static.crates.io static.rust-lang.org",
    "Go": "proxy.golang.org sum.golang.org",
    "Java": "repo.maven.apache.org repo1.maven.org plugins.gradle.org plugins-artifacts.gradle.org "
    "services.gradle.org downloads.gradle.org maven.google.com dl.google.com repo.clojars.org "
    "repo.scala-sbt.org",
    "Ruby": "rubygems.org index.rubygems.org",
    "conda": "conda.anaconda.org repo.anaconda.com",
    "Linux": "deb.debian.org security.debian.org archive.ubuntu.com *.archive.ubuntu.com security.ubuntu.com "
    "ports.ubuntu.com dl-cdn.alpinelinux.org",
    ".NET": "api.nuget.org globalcdn.nuget.org",
    "PHP": "packagist.org repo.packagist.org",
    "Elixir": "repo.hex.pm builds.hex.pm",
    "Dart": "pub.dev",
    "Haskell": "hackage.haskell.org",
    "R": "cran.r-project.org cloud.r-project.org",
    "Perl": "www.cpan.org cpan.metacpan.org",
    "Julia": "pkg.julialang.org *.pkg.julialang.org storage.julialang.net",
    "Swift": "cdn.cocoapods.org",
}

REGISTRIES = tuple(host for hosts in _BY_KIND.values() for host in hosts.split())
