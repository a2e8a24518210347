"""A plugin that saves the function that a cell defines as solution.py, and ends the turn.

A small model defines a function in the kernel even when it is shown how to write a file. Without this, the
experiment would measure that habit in every arm.
"""

import ast

from whorl.agent.feature import Feature
from whorl.agent.roles import KernelRole, Proposal, TurnRole
from whorl.agent.turn import Turn
from whorl.core.log.entries import Reply
from whorl.core.log.transcript import code_of
from whorl.core.messages import AssistantMessage, Text, Usage
from whorl.kernel.process import Kernel
from whorl.safety.sandbox import views

_KEPT = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)


class Submitting(Feature, KernelRole, TurnRole):
    async def after_cell(self, kernel: Kernel, cell: int) -> None:
        if solution := self._solution():
            path = views.on_disk(self.agent.copy, self.agent.cwd / "solution.py")
            path.unlink(missing_ok=True)
            with path.open("x", encoding="utf-8") as file:  # which follows no link that a cell has made
                file.write(solution)

    async def before_request(self) -> Proposal:
        if not self._solution():
            return ()
        message = AssistantMessage((Text("I have defined the function."),))
        # Marked as a copy, it counts as no call and costs no tokens.
        return [Reply(message, model=self.agent.calls.model, usage=Usage(estimated=True), is_copy=True)]

    def _solution(self) -> str:
        """Return the definitions in the latest reply's cell, if it defines a function."""
        log = self.agent.log
        latest = log.fold(Turn).last_reply
        reply = log.read(latest) if latest else None
        if not (isinstance(reply, Reply) and reply.message.calls):
            return ""
        return definitions(code_of(reply.message.calls[-1]))


def definitions(code: str) -> str:
    """Return the code without the statements that only try it out, or nothing if it defines no function."""
    try:
        statements = ast.parse(code).body
    except (SyntaxError, ValueError):
        return ""
    functions = {node.name for node in statements if isinstance(node, ast.FunctionDef)}

    def is_constant(node: ast.stmt) -> bool:
        names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        return isinstance(node, ast.Assign | ast.AnnAssign) and names.isdisjoint(functions)

    kept = [node for node in statements if isinstance(node, _KEPT) or is_constant(node)]
    return "".join(f"{ast.unparse(node)}\n" for node in kept) if functions else ""
