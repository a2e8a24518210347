"""The real `whorl` command in a real terminal: a tmux server of the test's own."""

import shlex
import subprocess
import tempfile

from testbed.scratch import COMMAND, Scratch, eventually


class Terminal:
    def __init__(self, scratch: Scratch, width: int = 80, height: int = 24) -> None:
        self._scratch, self._folder = scratch, tempfile.TemporaryDirectory(dir="/tmp")  # for a short socket
        size = ("-x", str(width), "-y", str(height))
        self.tmux("new-session", "-d", *size, "env", "PS1=$ ", "sh")  # not through a login shell
        self.expect("$")

    def tmux(self, *arguments: str) -> str:
        command = ["tmux", "-u", "-f", "/dev/null", "-S", f"{self._folder.name}/socket", *arguments]
        return subprocess.check_output(command, cwd=self._scratch.project, env=self._scratch.env, text=True)

    def start(self, *arguments: str) -> None:
        """Run `whorl` with these arguments."""
        self.enter(f"clear; {shlex.join([COMMAND, *arguments])}; echo exit $?")

    def type(self, text: str) -> None:
        self.tmux("send-keys", "-l", "--", text)

    def press(self, *keys: str) -> None:
        self.tmux("send-keys", *keys)

    def enter(self, text: str) -> None:
        """Type a line and press Enter. A command that is refused stays in the editor, to be corrected."""
        self.type(text + "\r")

    def screen(self, coloured: bool = False) -> str:
        return self.tmux("capture-pane", "-p", *["-e"] * coloured)

    def expect(self, *texts: str, without: str = "\0") -> str:
        """Wait until the screen shows all the texts, and return it."""

        def showing() -> str:
            seen = self.screen()
            return (seen or " ") * (all(each in seen for each in texts) and without not in seen)

        try:
            return eventually(showing)
        except TimeoutError:
            raise AssertionError(f"{texts} never showed:\n{self.screen()}") from None

    def close(self) -> None:
        self.tmux("kill-server")
        self._folder.cleanup()
