"""How soon a turn starts in a story of 200,000 words, beside one of 20,000.

It is timed from the page's request, with the whole story in it, to the first token's arrival.
Usage: python benchmarks/story_turn.py [MODEL]
"""

import itertools
import json
import sys
import time
from pydoc_data.topics import topics
from statistics import median
from urllib.request import Request, urlopen

from playground.checkpoints.spec import ModelSpec
from playground.server.access import Access
from playground.server.exposure import Exposure
from playground.server.launch import launch
from playground.server.pool import ModelPool

WORDS = itertools.cycle(" ".join(topics.values()).split())
TURN_WORDS = 40


def turn() -> str:
    return " " + " ".join(itertools.islice(WORDS, TURN_WORDS))


def seconds_to_first_token(url: str, model: str, actions: list[str]) -> float:
    entries = [{"keys": [f"name{number}"], "content": "Some lore."} for number in range(100)]
    story = {"actions": actions, "memory": "A manual of Python.", "note": "Dry.", "entries": entries}
    began = time.perf_counter()
    body = json.dumps({"model": model, "story": story, "knobs": {"max_new_tokens": 60}}).encode()
    with urlopen(Request(f"{url}playground/api/write", body)) as response:
        next(line for line in response if b'"tokens"' in line)
    return time.perf_counter() - began


def main(model: str) -> None:
    pool = ModelPool([ModelSpec(model, device="cpu")], private=True)
    pool.get(pool.default)
    url = launch(pool, Access(Exposure())).local_url
    stories = {words: [turn() for _ in range(words // TURN_WORDS)] for words in (20_000, 200_000)}
    times: dict[int, list[float]] = {words: [] for words in stories}
    for _ in range(12):
        for words, actions in stories.items():
            actions.append(turn())
            times[words].append(seconds_to_first_token(url, pool.default, actions))
    short, long = (median(seconds[1:]) for seconds in times.values())
    print(f"20,000 words: {short:.3f} s; 200,000 words: {long:.3f} s; ratio {long / short:.2f}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "pythia-160m")
