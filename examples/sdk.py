"""Run an agent from Python: variables in, events as they come, and a typed value out."""

import asyncio
from dataclasses import dataclass

import whorl


@dataclass
class Summary:
    total: float
    largest: str


async def main() -> None:
    sales = {"tea": 12.5, "coffee": 30.0, "cocoa": 7.5}
    async with whorl.Session() as session:
        run = session.run("Summarise the sales.", {"sales": sales}, returns=Summary)
        async for event in run:
            if event.kind == "cell":
                print(">>>", event.text)
        print((await run).value)


asyncio.run(main())
