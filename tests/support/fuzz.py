"""Feeds our parsers damaged files, under a memory cap. Anything but a PlaygroundError is a failure.

Usage: python -m tests.support.fuzz ROUNDS [SEED]
"""

import base64
import io
import json
import pickle
import random
import re
import resource
import shutil
import struct
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import psutil
import torch

from playground.checkpoints.readers import read_checkpoint
from playground.checkpoints.soft_prompts import read_soft_prompt
from playground.errors import PlaygroundError
from playground.evaluate.prompt_files import read_prompts
from playground.evaluate.questions import QUESTION_NAMES, read_questions
from playground.evaluate.study import Design, Study, resume_journal
from playground.records import Column
from playground.sampling.presets.files import read_presets
from playground.sampling.presets.links import Link
from playground.sampling.settings import Settings
from playground.story import Story
from playground.story.context import active_entries
from playground.story.files import write_story
from playground.story.lorebooks import PNG
from playground.train.corpus import documents_in
from playground.ui.lessons import parse_lesson
from tests.support.stories import mkultra_file, picture_with, read_story

DATA = Path(__file__).parents[1] / "data"
SPARE_MEMORY = 10**9
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    7,
    2**70,
    10**400,
    1e308,
    -0.5,
    float("nan"),
    float("inf"),
    "",
    "x",
    "\ud800",
    "\0",
    "²",
    "9" * 5000,
    [],
    {},
    [[]],
    [None],
    [1, "a"],
    {"a": {}},
]


def _questions(data, name):
    return read_questions(Column.read(data.decode("latin-1"), name, None, QUESTION_NAMES, str), None, None, str)


def damaged_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 8])):
        at, size = chance.randrange(len(data) + 1), chance.choice([1, 1, 4, 30])
        source = chance.randrange(len(data) + 1)
        data[at : at + size] = chance.choice(
            [chance.randbytes(size), b"\xff" * size, b"", data[source : source + size]]
        )
    return bytes(data[: chance.choice([None] * 9 + [chance.randrange(len(data) + 1)])])


def damaged_value(value, chance):
    if not value or not isinstance(value, dict | list) or chance.random() < 0.1:
        return chance.choice(ODD_VALUES)
    value = value.copy()
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = damaged_value(value[key], chance)
    if chance.random() < 0.1:
        del value[key]
    return value


def damaged(data, chance):
    """Mostly inside the container, so that checksums and syntax do not stop every case at the door."""
    if chance.random() < 0.25:
        return damaged_bytes(data, chance)
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        name = chance.choice([name for name in members if name.endswith((".pkl", ".npy", ".json"))])
        return zipped(members | {name: damaged(members[name], chance)})
    try:
        return json.dumps(damaged_value(json.loads(data), chance)).encode()
    except ValueError:
        return damaged_bytes(data, chance)


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def saved(save, content, **options):
    save(stream := io.BytesIO(), content, **options)
    return stream.getvalue()


def read_link(data):
    Settings.of(Link.decode("1." + base64.urlsafe_b64encode(zlib.compress(data, 1)).decode()).knobs)


def read_story_and_export(data):
    story, _ = read_story(data, "story.json")
    for kind in ("playground", "kobold", "text"):
        write_story(story, kind)


def search_with_key(data):
    entry = {"keys": [data.decode("latin-1")], "content": "a", "patterns": True}
    active_entries(Story.of({"prompt": "The wolves ran.", "entries": [entry]}))


def parsers(folder):
    """For each: the function, files to damage, and files built to hurt."""

    def read_weights(data):
        (folder / "lit_model.pth").write_bytes(data)
        for tensor in list(read_checkpoint(folder / "lit_model.pth").tensors.values())[:3]:
            tensor.read()

    def read_gguf(data):
        (folder / "a.gguf").write_bytes(data)
        checkpoint = read_checkpoint(folder / "a.gguf")
        for tensor in checkpoint.tensors.values():
            (tensor.read_panels or tensor.read)()
        if checkpoint.own_tokenizer:
            checkpoint.own_tokenizer().encode("The king")

    journal = (DATA / "study-v1/journal.jsonl").read_bytes()
    design = Design.model_validate_json(journal.splitlines()[0])

    def read_journal(data):
        (folder / "journal.jsonl").write_bytes(data)
        Study(*resume_journal(folder, design, takes_its_seeds=True)).samples_csv()

    huge_array = b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 1) + b"a" + struct.pack("<IIQ", 9, 8, 2**60) + bytes(80)
    shutil.copy(DATA / "litgpt-neox" / "model_config.yaml", folder)
    lit = (DATA / "litgpt-neox" / "lit_model.pth").read_bytes()
    sizes = {"n_layer": 1, "n_head": 1, "n_embd": 4, "block_size": 4, "vocab_size": 4}
    nano = {"model": {"transformer.wte.weight": torch.ones(4, 4)}, "model_args": sizes, "config": {"dataset": "a"}}
    pickles = [
        saved(
            lambda stream, content, **more: torch.save(content, stream, **more),
            nano,
            _use_new_zipfile_serialization=new,
        )
        for new in (True, False)
    ]
    link = Link(
        model="m",
        prompt="p",
        knobs={"top_p": 0.5, "logit_bias": {"a": 1}, "stop": ["a"], "top_k_schedule": [[1, 2]]},
        written=[1],
    )
    soft = {"tensor.npy": saved(np.save, np.ones((2, 3), np.float32)), "meta.json": b'{"name": "a"}'}
    zeros, nests = bytes(80 * 10**6), [b"[" * 10**6, b'{"a":' * 10**5, b"a: " + b"[" * 2000]
    laughs = b"a: &a [1, 1]\n" + b"".join(b"%c: &%c [*%c, *%c]\n" % (98 + n, 98 + n, 97 + n, 97 + n) for n in range(24))
    hurtful_pickles = [
        b"\x80\x05" + pickle.BYTEARRAY8 + (2**31).to_bytes(8, "little"),
        b"\x80\x02N" + pickle.LONG_BINPUT + b"\xff\xff\xff\x7f.",
        b"\x80\x02})" + pickle.TUPLE1 * 10**6 + b"Ns.",
        b"\x80\x02})" + (pickle.DUP + pickle.TUPLE2) * 100 + b"Ns.",
        b"cos\nsystem\n(S'false'\ntR.",
        zipped({"a/data.pkl": zeros}, zipfile.ZIP_DEFLATED),
    ]
    lorebook = (DATA / "stories" / "novelai.lorebook").read_bytes()
    hurtful_patterns = [
        b"/((a{999}){999}){999}/",
        b"/a{999999999}/",
        b"/(?x)(a{9 9 9 9}) {9 9 9 9}/",
        b"/" + b"(" * 40 + b"a" + b")+" * 40 + b"/",
        b"/" + b"(" * 900 + b")" * 900 + b"/",
    ]
    bombs = [
        zipped(soft | {"tensor.npy": zeros}, method)
        for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
    ]
    return {
        "link": (read_link, [link.model_dump_json().encode()], [zeros, *nests]),
        "preset": (
            lambda data: read_presets(data, "a"),
            [file.read_bytes() for file in sorted(DATA.glob("presets/*"))],
            [laughs, *nests],
        ),
        "lesson": (
            lambda data: json.dumps(parse_lesson(data, "a.md").model_dump(), allow_nan=False),
            [(DATA / "lesson-v1.md").read_bytes()],
            [b"# A\n```step\n%s\n```" % block[:150_000] for block in (laughs, *nests)] + [b"[" * 10**5, zeros],
        ),
        "story": (read_story_and_export, [file.read_bytes() for file in sorted(DATA.glob("stories/*"))], nests),
        "soft prompt": (
            lambda data: read_soft_prompt(data, "a.zip"),
            [zipped(soft), zipped(soft, zipfile.ZIP_LZMA)],
            bombs,
        ),
        "lorebook picture": (read_story_and_export, [picture_with(b"naidata", lorebook)], [PNG + b"\xff" * 99]),
        "pattern": (search_with_key, [b"/(?<a>wol(f|ves)){1,2}\\b[^]\\k<a>\\u{41}(?!x)/i"], hurtful_patterns),
        "mkultra": (
            lambda data: read_soft_prompt(mkultra_file(data), "a.json"),
            [pickle.dumps(torch.ones(2, 3), 4)],
            hurtful_pickles,
        ),
        "prompts CSV": (
            lambda data: read_prompts(data, "a.csv"),
            [b'Title\n\nprompt;reference\n"a;\nb"; c\nd; e'],
            [b""],
        ),
        "prompts JSONL": (lambda data: read_prompts(data, "a.jsonl"), [b'{"prompt": "a", "reference": " b"}'], nests),
        "questions CSV": (
            lambda data: _questions(data, "a.csv"),
            [b'Quiz\nquestion;A;B;answer\n"a;\nb";c;d;B', b'messages,choices,label\n"[{}]","[1,2]",0'],
            [b""],
        ),
        "questions JSONL": (
            lambda data: _questions(data, "a.jsonl"),
            [b'{"question": "a", "choices": {"text": ["b", 1]}, "answer": 1}'],
            nests,
        ),
        "training CSV": (
            lambda data: list(documents_in(data.decode("latin-1"), Path("a.csv"), (), str)),
            [b'Title\n\nid;text\n1;"a;\nb"', b'messages\n"[{""role"": ""user"", ""content"": ""a""}]"'],
            [b""],
        ),
        "training JSON": (
            lambda data: list(documents_in(data.decode("latin-1"), Path("a.json"), (), str)),
            [
                b'{"messages": [{"from": "gpt", "value": [{"text": "a"}]}]}',
                b'{"a": [{"question": "a", "answer": "b"}]}',
            ],
            nests,
        ),
        "study journal": (read_journal, [journal], [nest + b"\n" for nest in nests]),
        "pickle": (read_weights, [lit, *pickles], hurtful_pickles),
        "GGUF": (read_gguf, [(DATA / "tiny.gguf").read_bytes()], [huge_array, b"GGUF\3\0\0\0" + b"\xff" * 99]),
    }


def is_refused(parse, data):
    try:
        parse(data)
    except PlaygroundError:
        return True
    except Exception as error:
        error.add_note(f"The input began {data[:3000]!r}")
        raise
    return False


def main(rounds, seed=0):
    with tempfile.TemporaryDirectory() as folder:
        cases, memory = parsers(Path(folder)), psutil.Process().memory_info()
        cap = memory.vms + SPARE_MEMORY
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for name, (parse, samples, hurtful) in cases.items():
            chance = random.Random(seed)
            assert not any(is_refused(parse, sample) for sample in samples), name
            assert all(is_refused(parse, data) for data in hurtful), name
            refused = sum(is_refused(parse, damaged(chance.choice(samples), chance)) for _ in range(rounds))
            assert 0 < refused < rounds, name
            print(f"{name}: {refused} of {rounds} refused", flush=True)
    # A parser may turn a MemoryError into a refusal, so the cap alone would not tell.
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert 1024 * int(peak[1]) < memory.rss + SPARE_MEMORY / 2


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
