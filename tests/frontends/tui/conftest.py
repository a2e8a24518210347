import asyncio
import contextlib
import os
import re

import pytest
from textual import events

from whorl.client.session_handle import caller
from whorl.core.home import Home
from whorl.frontends.tui.app import Plan, Whorl


class User:
    """Somebody at the keyboard of the real app, with the real daemon behind it."""

    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    def type(self, text):
        """In one burst, as a fast typist or a slow link sends it."""
        names = {" ": "space", "/": "slash", "\r": "enter", "\x7f": "backspace"}
        for letter in text:
            self.app.post_message(events.Key(names.get(letter, letter), letter))

    def press(self, *keys):
        for key in keys:
            self.app.post_message(events.Key(key, None))

    async def enter(self, text, *expected):
        self.type(text + "\r")
        return await self.sees(*expected)

    async def sees(self, *texts, without="\0"):
        def is_shown():  # where a line wraps depends on the length of the temp folder's path
            screen = self.screen
            unwrapped = re.sub(r" *\n *", " ", screen)
            return all(each in screen or each in unwrapped for each in texts) and without not in screen

        await self.until(is_shown)
        return self.screen

    async def until(self, condition):
        for _ in range(1500):
            await asyncio.sleep(0.02)
            if condition():
                return
        raise AssertionError(self.screen)


@pytest.fixture
def sit(whorl, monkeypatch):
    for name in list(os.environ):
        if name != "PYTEST_CURRENT_TEST":
            monkeypatch.delenv(name)
    for name, value in whorl.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(whorl.project)

    @contextlib.asynccontextmanager
    async def sit_down(opening=None, **plan):
        app = Whorl(Home(whorl.home), Plan(caller() | (opening or {}), **plan))
        async with app.run_test(size=(80, 24)) as pilot:
            yield User(pilot)
        assert not isinstance(app.return_value, Exception), app.return_value

    return sit_down
