"""A contract type for import-linter, whose own would need a list of every third-party package."""

import sys
from typing import Any, cast

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


class StandardLibraryOnly(Contract):
    """A package imports no third-party package, either itself or through other modules of Whorl's."""

    package = fields.StringField()

    def check(self, graph: ImportGraph, verbose: bool, **kwargs: Any) -> ContractCheck:
        package = cast(str, self.package)
        for public in graph.find_modules_directly_imported_by("whorl"):  # imported only on first use
            graph.remove_import(importer="whorl", imported=public)
        reached = graph.find_upstream_modules(package, as_package=True)
        foreign = {name.partition(".")[0] for name in reached} - {"whorl", *sys.stdlib_module_names}
        chains = [chain for name in sorted(foreign) for chain in graph.find_shortest_chains(package, name)]
        return ContractCheck(kept=not foreign, metadata={"chains": chains})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for chain in check.metadata["chains"]:
            output.print_error(" -> ".join(chain))
