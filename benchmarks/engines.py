"""The engines under test, behind one interface. Each lives in a process of its own."""

import itertools
import json
import multiprocessing
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil

SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95}


class Ours:
    def __init__(self, name: str, precision: str, threads: int, draft: str | None = "none") -> None:
        import playground

        warnings.simplefilter("ignore", playground.PlaygroundWarning)
        self.model = playground.load(name, precision=precision, device="cpu", draft=draft)

    def stream(self, ids: list[int], count: int, written: Sequence[int] = (), **knobs: Any) -> Iterator[object]:
        from playground.request import Request

        return self.model.generate(
            Request(ids, written=written), max_new_tokens=count, ignore_eos=True, **SAMPLING | knobs
        )

    def together(self, prompts: list[list[int]], count: int, **knobs: Any) -> tuple[float, float, list[list[int]]]:
        """Tokens per second after each sample's first, tokens per pass, and the ids."""
        from playground.engine.scheduler import SHARED

        with SHARED.jobs_changed:  # so that the engine finds all at once
            runs = [self.stream(ids, count, **knobs) for ids in prompts]
        for run in runs:
            next(run)
        began = time.perf_counter()
        written = sum(len(sample.token_ids) for run in runs for sample in run._generation.samples)
        for run in runs:
            for _ in run:
                pass
        seconds, ids = time.perf_counter() - began, [sample.token_ids for run in runs for sample in run.samples]
        return (sum(map(len, ids)) - written) / seconds, runs[0].tokens_per_pass, ids

    def finish(self, prompts: list[list[int]], count: int, **knobs: Any) -> list[int]:
        """Write `count` tokens after each prompt, all at once. Returns how many each got."""
        return [len(ids) for ids in self.together(prompts, count, **knobs)[2]]

    def logits(self, ids: list[int]) -> np.ndarray:
        self.model.next_logits(ids)
        return np.stack([self.model.next_logits(ids[: end + 1]).numpy() for end in range(len(ids))])


class Transformers:
    def __init__(self, name: str, _: str, threads: int) -> None:
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        torch.set_num_threads(threads)
        repository = name if "/" in name else f"EleutherAI/{name}"
        self.model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)

    def times(self, ids: list[int], count: int) -> list[float]:
        import torch

        stamps: list[float] = []

        class Clock:
            def put(self, _: object) -> None:
                stamps.append(time.perf_counter())

            def end(self) -> None: ...

        options = {"do_sample": True, "min_new_tokens": count, "max_new_tokens": count, "pad_token_id": 0, **SAMPLING}
        self.model.generate(torch.tensor([ids]), streamer=Clock(), **options)
        return stamps[1:]  # the first is the prompt

    def logits(self, ids: list[int]) -> np.ndarray:
        import torch

        with torch.no_grad():
            return self.model(torch.tensor([ids])).logits[0].numpy()


class LlamaCpp:
    def __init__(self, path: str, _: str, threads: int, guesses: int = 0) -> None:
        import llama_cpp
        from llama_cpp.llama_speculative import LlamaPromptLookupDecoding

        self._open = lambda **more: llama_cpp.Llama(
            path, n_ctx=1024, n_threads=threads, n_threads_batch=threads, verbose=False, **more
        )
        self.model = self._open(draft_model=LlamaPromptLookupDecoding(num_pred_tokens=guesses) if guesses else None)

    def stream(self, ids: list[int], count: int) -> Iterator[object]:
        self.model.reset()
        return itertools.islice(self.model.generate(ids, temp=0.8, top_k=40, top_p=0.95, min_p=0), count)

    def logits(self, ids: list[int]) -> np.ndarray:
        model = self._open(logits_all=True)
        model.eval(ids)
        return model.scores[: len(ids)].copy()


class OpenVino:
    """OpenVINO GenAI as it comes, which is bfloat16 where the processor has it, or held to float32."""

    def __init__(self, path: str, precision: str, threads: int) -> None:
        import openvino_genai

        self._path, self._properties = path, dict[str, Any](INFERENCE_NUM_THREADS=threads)
        if precision == "float32":
            self._properties.update(
                INFERENCE_PRECISION_HINT="f32", KV_CACHE_PRECISION="f32", DYNAMIC_QUANTIZATION_GROUP_SIZE=0
            )
        scheduling = openvino_genai.SchedulerConfig()
        scheduling.max_num_batched_tokens, scheduling.cache_size = 1024, 1  # any prompt in one pass; GB
        self.model = openvino_genai.ContinuousBatchingPipeline(path, scheduling, "CPU", self._properties)

    def finish(self, prompts: list[list[int]], count: int) -> list[int]:
        import openvino
        import openvino_genai

        knobs = openvino_genai.GenerationConfig(max_new_tokens=count, ignore_eos=True, do_sample=True, **SAMPLING)
        tensors = [openvino.Tensor(np.array([ids], np.int64)) for ids in prompts]
        return [len(result.m_generation_ids[0]) for result in self.model.generate(tensors, [knobs] * len(prompts))]

    def logits(self, ids: list[int]) -> np.ndarray:
        """From the same file and properties, as a pipeline shows no logits."""
        import openvino

        model = openvino.Core().compile_model(f"{self._path}/openvino_model.xml", "CPU", self._properties)
        inputs = {"input_ids": [ids], "attention_mask": [[1] * len(ids)], "position_ids": [range(len(ids))]}
        arrays = {name: np.array(rows, np.int64) for name, rows in inputs.items()}
        return model.create_infer_request().infer(arrays | {"beam_idx": np.zeros(1, np.int32)})["logits"][0]


class CTranslate2:
    def __init__(self, path: str, precision: str, threads: int) -> None:
        import ctranslate2

        self.model = ctranslate2.Generator(path, "cpu", compute_type=precision, intra_threads=threads)
        self._tokens = json.loads(Path(path, "vocabulary.json").read_text(encoding="utf-8"))

    def finish(self, prompts: list[list[int]], count: int) -> list[int]:
        results = self.model.generate_batch(
            [[self._tokens[each] for each in ids] for ids in prompts],
            max_length=count,
            end_token=[],
            include_prompt_in_result=False,  # else it reads the prompt a token at a time
            sampling_temperature=SAMPLING["temperature"],
            sampling_topk=SAMPLING["top_k"],
            sampling_topp=SAMPLING["top_p"],
        )
        return [len(result.sequences_ids[0]) for result in results]

    def logits(self, ids: list[int]) -> np.ndarray:
        return np.array(self.model.forward_batch([ids]))[0]


_engine: Any = None
_paused: Any = None


def _start(kind: type, *arguments: Any) -> None:
    global _engine
    _engine = kind(*arguments)


def _timed(ids: list[int], count: int, knobs: dict[str, Any]) -> np.ndarray:
    began = time.perf_counter()
    if isinstance(_engine, Transformers):
        return np.array(_engine.times(ids, count)) - began
    return np.array([time.perf_counter() - began for _ in _engine.stream(ids, count, **knobs)])


def _begin(ids: list[int], count: int) -> None:
    from playground.engine.scheduler import SHARED

    global _paused
    SHARED.threaded = False  # so that it writes only while it is asked for tokens
    # Hot, because a text that falls into a loop finds its own windows in the cache and costs next to nothing.
    _paused = _engine.stream(ids, count, temperature=3)


def _go_on(count: int) -> float:
    began = time.perf_counter()
    for _ in range(count):
        next(_paused)
    return time.perf_counter() - began


def _together(prompts: list[list[int]], count: int, knobs: dict[str, Any]) -> Any:
    return _engine.together(prompts, count, **knobs)


def _finish(prompts: list[list[int]], count: int, knobs: dict[str, Any]) -> float:
    began = time.perf_counter()
    if (lengths := _engine.finish(prompts, count, **knobs)) != [count] * len(prompts):
        raise RuntimeError(f"{type(_engine).__name__} wrote {lengths} tokens, and not {count} for each prompt")
    return time.perf_counter() - began


def _logits(ids: list[int]) -> np.ndarray:
    return _engine.logits(ids)


def _peak_bytes() -> int:
    status = Path("/proc/self/status")
    if not status.exists():
        return psutil.Process().memory_info().rss
    return next(1024 * int(line.split()[1]) for line in status.read_text().splitlines() if line.startswith("VmHWM"))


class Worker:
    def __init__(self, kind: type, *arguments: Any) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._process.submit(_start, kind, *arguments).result()

    def times(self, ids: list[int], count: int, **knobs: Any) -> np.ndarray:
        """When each token arrived, in seconds from the request."""
        time.sleep(0.05)  # lets the last engine's threads stop spinning
        return self._process.submit(_timed, ids, count, knobs).result()

    def logits(self, ids: list[int]) -> np.ndarray:
        return self._process.submit(_logits, ids).result()

    def together(self, prompts: list[list[int]], count: int, **knobs: Any) -> tuple[float, float, list[list[int]]]:
        time.sleep(0.05)
        return self._process.submit(_together, prompts, count, knobs).result()

    def finish(self, prompts: list[list[int]], count: int, **knobs: Any) -> float:
        """The seconds that it takes to write `count` tokens after each of these prompts, given at once."""
        time.sleep(0.05)
        return self._process.submit(_finish, prompts, count, knobs).result()

    def begin(self, ids: list[int], count: int) -> None:
        """Start a run that pauses between calls of `go_on`."""
        self._process.submit(_begin, ids, count).result()

    def go_on(self, count: int) -> float:
        """The seconds that so many more tokens take."""
        time.sleep(0.05)
        return self._process.submit(_go_on, count).result()

    def peak_bytes(self) -> int:
        return self._process.submit(_peak_bytes).result()

    def close(self) -> None:
        self._process.shutdown()
