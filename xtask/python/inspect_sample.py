"""inspect_sample.py COMPOSE_FILE ROUNDS: times a sample's set-up and tear-down on a warm pool.

It prints one JSON list of seconds. With no PLUMBLINE_SERVER, the server is a private one.
"""

import asyncio
import json
import sys
import time

from plumbline_inspect import PlumblineSandbox
from plumbline_inspect.run import current_run

WARM_UP_SECONDS = 600


async def sample(file: str) -> float:
    started = time.perf_counter()
    machines = await PlumblineSandbox.sample_init("bench", file, {})
    await PlumblineSandbox.sample_cleanup("bench", file, machines, False)
    return time.perf_counter() - started


async def until_warm() -> None:
    server = (await current_run()).server
    async with asyncio.timeout(WARM_UP_SECONDS):
        while True:
            pools = await server.call("GET", "/pools")
            if {copy["state"] for pool in pools for copy in pool["copies"]} == {
                "ready"
            }:
                return
            await asyncio.sleep(0.1)


async def main(file: str, rounds: int) -> None:
    await PlumblineSandbox.task_init("bench", file)
    try:
        # The first sample builds the pool.
        await sample(file)
        seconds = []
        for _ in range(rounds):
            await until_warm()
            seconds.append(await sample(file))
    finally:
        await PlumblineSandbox.task_cleanup("bench", file, True)
    print(json.dumps(seconds))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
