import subprocess
import sys

import psutil

from testbed.scratch import alive, eventually

HOST = """
import asyncio, os, pathlib, psutil
from whorl.kernel import overlay
from whorl.kernel.frames import Start
from whorl.kernel.process import Kernel
from whorl.kernel.zygote import Zygote

async def main(here):
    kernel, packages = Kernel(Zygote()), overlay.ensure(here / "overlays", here)
    await kernel.start(Start(str(here), dict(os.environb), str(packages), str(here)), here, lambda _: None)
    cell = "import subprocess; print(subprocess.Popen(['sleep', '999'], process_group=0).pid)"
    print((await kernel.execute(1, cell, 60, 1000)).text, flush=True)
    psutil.Process(kernel.pid).parent().kill()
    closing = asyncio.create_task(kernel.close())
    await asyncio.sleep(0)
    os._exit(0)

asyncio.run(main(pathlib.Path.cwd()))
"""


def test_a_kernels_commands_end_though_host_and_zygote_die_while_it_is_closed(whorl):
    """This is how Ray ends a worker."""
    host = subprocess.run(
        [sys.executable, "-c", HOST], cwd=whorl.project, env=whorl.env, stdout=subprocess.PIPE, check=True
    )
    command = int(host.stdout)
    try:
        assert eventually(lambda: not alive(command), 10)
    finally:
        if alive(command):
            psutil.Process(command).kill()
