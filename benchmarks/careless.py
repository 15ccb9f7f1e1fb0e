"""A short request and `/health` beside requests that are within the limits but careless, one by one and all at once.

It exits with an error if a first token takes over 2 s, `/health` over 1.5 s, memory outgrows the budget, or a
request is refused as bad, and so was no load.
"""

import argparse
import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from statistics import median

from all_samplers import ALL_SAMPLERS
from classroom import KNOBS, TEXT, Server

from playground.server.limits import Limits

Load = list[tuple[str, bytes, bool]]  # each request's path and body, and whether its answer is read
WORDS = sorted({word for word in TEXT.split() if word.isalpha()})
PHRASES = [f" {WORDS[number % len(WORDS)]} {WORDS[7 * number % len(WORDS)]}" for number in range(2048)]


def loads(model: str) -> dict[str, Load]:
    most = Limits()
    endless = {"max_tokens": most.tokens, "ignore_eos": True, "stream": True}
    heavy = endless | ALL_SAMPLERS | {"repetition_range": 0, "guidance_scale": 2, "negative_prompt": TEXT[:9000]}
    book, batch = (TEXT * 20)[: most.prompt], [TEXT[at : at + 200] for at in range(0, 200 * most.batch, 200)]
    entries = [{"keys": [f"{WORDS[n % len(WORDS)]}{n}" if n % 2 else " the"], "content": "x"} for n in range(10_000)]
    on_page = {"model": model, "knobs": {"max_new_tokens": most.tokens, "ignore_eos": True}}
    story = {"model": model, "prompt": "Once", "story": {"entries": entries}, "knobs": {"max_new_tokens": 500, "n": 4}}

    def api(body: dict[str, object], times: int = 1, is_read: bool = True) -> Load:
        return [("/v1/completions", json.dumps(body, separators=(",", ":")).encode(), is_read)] * times

    def page(route: str, body: dict[str, object], times: int = 1) -> Load:
        """For a text beyond the context, which OpenAI's route refuses."""
        return [(f"/playground/api/{route}", json.dumps(body).encode(), True)] * times

    return {
        "32 streams that nobody reads": api(endless | {"prompt": "Once"}, 32, is_read=False),
        "four batches of 512 prompts": api(endless | {"prompt": batch}, 4),
        "2,048 banned phrases": api(endless | {"prompt": "Once", "banned_phrases": PHRASES}),
        "echo with logprobs 100 and n 128": api({"prompt": TEXT[:2000], "echo": True, "logprobs": 100, "n": 128}),
        "99 MB of token ids": api({"prompt": [[11] * 3_660_000] * 9, "truncation_length": 2048}),
        "10,000 world info entries": page("write", story),
        "eight prompts of 4,000,000 characters": page("write", on_page | {"prompt": book}, 8),
        "512 prompts of 128 samples, with all samplers": api(heavy | {"n": most.samples, "prompt": batch}),
        "32 beams": api(endless | {"num_beams": most.beams, "prompt": TEXT[:6000]}),
        "scoring 4,000,000 characters": page("score", {"model": model, "prompt": book}),
    }


def send(connection: socket.socket, path: str, body: bytes, is_read: bool) -> str:
    """Returns the status, if there was one."""
    status = ""
    with suppress(OSError):
        connection.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode())
        connection.sendall(body)
        while is_read and (received := connection.recv(2**20)):
            status = status or received[9:12].decode()
    return status


def first_token(server: Server, number: int, **knobs: object) -> float:
    began = time.monotonic()
    body = KNOBS | {"prompt": f"Part {number} of the tale:", "stream": True, "max_tokens": 1} | knobs
    with server.events("/v1/completions", body, "another visitor") as events:
        next(events)
        return time.monotonic() - began


def beside(server: Server, name: str, load: Load, seconds: float, idle_memory: int) -> bool:
    ends, memory, health, waits = time.monotonic() + seconds, [0], [], []

    def watch() -> None:
        while (began := time.monotonic()) < ends:
            server.http.get("/health").raise_for_status()
            health.append(time.monotonic() - began)
            memory.append(server.process.memory_info().rss - idle_memory)
            time.sleep(0.1)

    with ThreadPoolExecutor(len(load) + 1) as pool, ExitStack() as connections:
        sent = []
        for request in load:
            connection = connections.enter_context(socket.create_connection(("127.0.0.1", server.http.base_url.port)))
            connections.callback(hang_up, connection)
            sent.append(pool.submit(send, connection, *request))
        watching = pool.submit(watch)
        while time.monotonic() < ends:
            time.sleep(0.3)
            waits.append(first_token(server, time.monotonic_ns()))
        watching.result()
    left, budget = server.wait_until_idle(), server.http.get("/health").json()["memory"]["budget"]
    statuses = ", ".join(sorted({future.result() for future in sent} - {""}))
    figures = f"{median(waits):.1f} s | {max(waits):.1f} s | {max(health):.2f} s | {max(memory) / 1e9:.1f} GB"
    print(f"| {name} | {statuses} | {figures} |", flush=True)
    return not left and "400" not in statuses and max(waits) <= 2 and max(health) <= 1.5 and max(memory) <= budget


def hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="pythia-160m")
    parser.add_argument("--seconds", type=float, default=30, help="for each row")
    parser.add_argument("--rows", nargs="+", default=[""], help="words of the rows to run")
    arguments = parser.parse_args()
    rows = loads(arguments.model)
    rows["all at once"] = [request for load in rows.values() for request in load]
    with Server(arguments.model) as server:
        first_token(server, 0)
        plain, banning = (
            first_token(server, 1),
            first_token(server, 2, banned_phrases=[f"{phrase}s" for phrase in PHRASES]),
        )
        idle, budget = server.process.memory_info().rss, server.http.get("/health").json()["memory"]["budget"]
        print(f"2,048 banned phrases add {banning - plain:.2f} s. The budget is {budget / 1e9:.1f} GB.\n")
        print(f"| Beside | Status | First token, median | Slowest | /health, slowest | More memory |\n{'|---' * 6}|")
        passed = [
            beside(server, name, load, arguments.seconds, idle)
            for name, load in rows.items()
            if any(word in name for word in arguments.rows)
        ]
        print(f"the server logged: {server.logged or 'nothing'}")
    sys.exit(not all(passed) or banning - plain > 0.5)


if __name__ == "__main__":
    main()
