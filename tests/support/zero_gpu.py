"""ZeroGPU without a GPU. Run as a script, it starts `app.py` with the real `spaces` package.

In the server, nothing is replaced. In a worker, the package's own emulation of CUDA stands in for the
device, so a tensor on the wrong side is an error, and only weights that were packed come back.
"""

import json
import os
import runpy
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlparse


class MockScheduler(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.released, self.has_started = [], 0, False
        self.has_a_gpu = threading.Event()
        self.has_a_gpu.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        scheduler, address = self.server, urlparse(self.path)
        query, status = dict(parse_qsl(address.query)), 200
        answer = {"idle": True, "nvidiaIndex": 0, "nvidiaUUID": "GPU-0", "allowToken": "granted"}
        if query.get("token") == "spent":
            status, answer = 429, {"left": 0, "wait": 3600}
        elif address.path == "/schedule":
            scheduler.calls.append(query)
            scheduler.has_a_gpu.wait(30)
        scheduler.released += address.path == "/release"
        scheduler.has_started |= address.path == "/startup-report"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


def _emulate_in_worker():
    if (wrappers := sys.modules.get("spaces.zero.wrappers")) is None:
        return
    wrappers.torch.unpatch = wrappers.torch.init = lambda *_: None
    wrappers.torch.move = _unpack
    wrappers.ThreadPoolExecutor = partial(wrappers.ThreadPoolExecutor, initializer=wrappers.torch.enter_mode)


def _unpack(callback):
    import torch
    from spaces.zero.torch import patching

    for pack in patching.tensor_packs:
        with Path(pack.path()).open("rb") as file:
            for tensor, size, padded in (entry for batch in (*pack.batches, pack.big_tensors) for entry in batch):
                data = torch.frombuffer(bytearray(file.read(padded)[:size]), dtype=tensor.dtype)
                patching.cuda_aliases.update(dict.fromkeys(pack.fakes[tensor], data.view(tensor.shape)))


if __name__ == "__main__":
    import torch

    if not torch.version.cuda:  # `spaces` expects a build for CUDA
        torch.version.cuda, torch._C._cuda_init, torch.cuda._is_in_bad_fork = "12.8", None, bool
    os.O_DIRECT = 0  # not every file system has it
    os.register_at_fork(after_in_child=_emulate_in_worker)
    sys.path[0] = str(Path.cwd())
    runpy.run_path("app.py", run_name="__main__")
