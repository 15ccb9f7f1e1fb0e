"""What the user docs of each release showed must stay as it was. Adding to it is free.

`tests/data/release-*.json` hold the facts, each file those that no earlier one has. Record a new release with
`python -m tests.test_release FILE`. Edit an old one only for a break that CHANGELOG.md announces.
"""

import dataclasses
import inspect
import json
import pkgutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import playground
from playground.cli import build_parser
from playground.sampling.settings import KNOBS
from playground.story import Entry, Story

RELEASES = sorted(Path(__file__).with_name("data").glob("release-*.json"))
PROMPT = "Once upon a time, there was a ki"
HOOK_FUNCTIONS = ("edit_request", "edit_logits", "on_token", "edit_text")
NAMES = [
    *("playground:load", "playground:explain", "playground:launch"),
    *("playground.hooks:Stop", "playground.hooks:Rebuild"),
    *(f"playground.hooks:Hook.{name}" for name in HOOK_FUNCTIONS),
    *("playground:Page.show", "playground:Page.close"),
]
MEMBERS = {
    "model": "generate chat next_logits score study why tokenizer",
    "tokenizer": "encode decode",
    "run": "cancel text samples seed notices continuation tokens_per_pass __iter__ __next__ __enter__ __exit__",
    "step": "text sample token_id logprob trace",
    "trace": "candidates stages",
    "candidate": "token_id raw_logprob final_probability removed_by",
    "stage": "knob tokens_left mass_left changed",
    "sample": "text token_ids logprobs finish_reason stop_string stopped_by",
    "score": "token_ids logprobs perplexity bits_per_byte removed_by",
    "explanation": "probs removed_by trace",
    "why": "logit_difference contributions token_ids context attention reads lens notices",
    "lens": "rank logprob top_token_ids",
    "study": "table samples",
    "draft": "text token_ids tokenizer request",
    "settings": "but",
}
UNDOCUMENTED_PARAMETERS = ("self", "prefix")
UNLISTED_ROUTES = [
    *(f"GET /{path}" for path in ("", "docs", "api/latest/model", "api/latest/info/version")),
    *(f"GET /api/latest/config/{name}" for name in ("max_length", "max_context_length", "soft_prompts_list")),
    "POST /api/latest/generate",
]
CALLS = {
    "/v1/completions": {"prompt": PROMPT, "seed": 1, "logprobs": 0, "trace": True},
    "/api/v1/generate": {"prompt": PROMPT, "max_length": 30, "sampler_seed": 1, "rep_pen": 1.1, "typical": 0.9},
    "/api/extra/tokencount": {"prompt": PROMPT},
    "/request": {"text": PROMPT, "max": 30, "seed": 1, "rep_pen": 1.2, "rep_pen_range": 9, "rep_pen_slope": 2},
    "/engines/completions?prompt=Once&seed=1": {},
    "/completion": {"prompt": PROMPT},
    "/token_completion": {"prompt": PROMPT},
    "/split_lm": {"data": PROMPT, "seed": 1, "beam": 2},
    "/llama/completion": {"prompt": PROMPT, "n_predict": 30, "seed": 1, "n_probs": 3},
    "/llama/tokenize": {"content": PROMPT},
    "/v1/why": {"prompt": PROMPT, "versus": "t"},
}
STORY = Story(prompt=PROMPT, memory="A wolf.", note="Sad.", entries=[Entry(keys=["the"], content="The sea is near.")])
STEERING = {"steer_toward": " the sea", "steer_away": " a wolf", "steer_layer": 1, "steer_strength": 0.6}
RUNS = [
    *({"seed": seed} for seed in (0, 1, 2**64 - 1)),
    *({name: 0.5} for name in ("temperature", "top_p", "min_p", "typical_p", "tfs", "top_a", "top_n_sigma")),
    *({name: 0.05} for name in ("epsilon_cutoff", "eta_cutoff", "adaptive_filter_scale", "punish_rate")),
    *({name: 1.5} for name in ("repetition_penalty", "presence_penalty", "frequency_penalty", "dynatemp_range")),
    *({name: 3} for name in ("top_k", "no_repeat_ngram_size", "mirostat_tau", "n", "best_of", "num_beams")),
    {"temperature": 0},
    {"temperature": 2, "top_k": 2, "max_probability_to_filter": 0.05, "independent_filters": True},
    {"repetition_penalty": 3, "repetition_subtractive": True, "repetition_range": 20, "repetition_slope": 2},
    {"dry_multiplier": 3, "dry_base": 2, "dry_allowed_length": 1},
    {"xtc_probability": 0.7, "xtc_threshold": 0.05},
    {"smoothing_factor": 0.3, "smoothing_curve": 2},
    {"logit_bias": {"e": -5, "115": 3}, "banned_phrases": ["the"], "ban_brackets": True},
    {"logit_bias": {"4": 30}, "min_new_tokens": 9},
    {"guidance_scale": 2, "negative_prompt": "The wolf"},
    {"temperature_schedule": [[3, 5], [0.2, 20]], "top_k_schedule": [[2, 10]]},
    {"temperature": 2, "top_p": 0.7, "sampler_order": ["top_p", "temperature"]},
    {"num_beams": 4, "n": 2, "length_penalty": 2, "stop": ["e "]},
    {"stop": [" a"], "token_healing": True},
    {"max_new_tokens": 700, "ban_eos": True},  # past the context
    {"hooks": ["no_letter_e", "stop_at_loops"]},
    {"story": "with world info"},
    {"preset": "Balanced", "top_k": 20},
    {"written": [110, 103], "forced": [32, 119], "first_sample": 3},
    {"mirostat_tau": 2, "mirostat_version": 1},
    {"adaptive_target": 0.3, "adaptive_decay": 0.8},
    {"adaptive_target": 0.5, "min_p": 0.05, "n": 2},
    {"dry_multiplier": 2, "dry_allowed_length": 1, "dry_range": 30, "dry_sequence_breakers": [",", "a"]},
    {"dry_multiplier": 2, "repetition_penalty": 1.3, "repetition_range": 20, "koboldcpp_penalties": True},
    {"encoder_repetition_penalty": 1.5},
    {"penalty_alpha": 0.6, "top_k": 4},
    {"regex": "ng, (who|that) [a-z ]+[.]"},
    {"grammar": 'root ::= ("ng" | "tten") " " [a-z]+ "!"'},
    {"grammar": 'start: "ng " WORD (" and " WORD)+\nWORD: /[a-z]+/'},
    {"json_schema": {"type": "array", "items": {"type": "integer"}, "minItems": 2}},
    {"json_schema": {"properties": {"a": {"type": "string"}}, "required": ["a"], "additionalProperties": False}},
    {"ablate": ["head 1.2"]},
    {"ablate": ["head 0.0", "mlp 2"], "guidance_scale": 1.5},
    STEERING,
    STEERING | {"ablate": ["mlp 1"], "num_beams": 2},
]
CHATS = [
    [{"role": "user", "content": "Name a river."}],
    [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}],
    [{"role": "user", "content": "Who came?"}, {"role": "assistant", "content": "The ki"}],
]


def signature_facts(name, function):
    parameters = inspect.signature(function).parameters.values()
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    named = [one for one in parameters if one.kind not in variadic and one.name not in UNDOCUMENTED_PARAMETERS]
    yield f"{name} requires", [one.name for one in named if one.default is one.empty]
    for index, one in enumerate(named):
        position = index if one.kind is one.POSITIONAL_OR_KEYWORD else None
        yield f"{name}({one.name})", [one.kind.name, position, None if one.default is one.empty else repr(one.default)]


def public_objects(model):
    drafts = []
    run = model.generate(PROMPT, max_new_tokens=1, top_k=1, hooks=[SimpleNamespace(on_token=drafts.append)])
    (step,) = run
    why = model.why(PROMPT)
    return {
        **{"model": model, "tokenizer": model.tokenizer, "run": run, "sample": run.samples[0], "step": step},
        **{"trace": step.trace, "candidate": step.trace.candidates[0], "stage": step.trace.stages[0]},
        **{"score": model.score(PROMPT), "explanation": playground.explain([1, 2])},
        **{"draft": drafts[0], "settings": drafts[0].request.settings},
        **{"why": why, "lens": why.lens[0], "study": model.study([PROMPT], {"a": {}}, seeds=[1], max_new_tokens=4)},
    }


def python_facts(model, _):
    for name in NAMES:
        yield from signature_facts(name, pkgutil.resolve_name(name))
    for name, base in (("PlaygroundError", Exception), ("PlaygroundWarning", UserWarning)):
        yield name, issubclass(getattr(playground, name), base)
    for name in ("LanguageModel", "Run", "Step", "Sample", "Page"):
        yield name, inspect.isclass(getattr(playground, name))
    objects = public_objects(model)
    frames = {owner: objects[owner].to_frame() for owner in ("run", "score", "trace", "why", "study")}
    frames |= {f"why by {row}": objects["why"].to_frame(row) for row in ("component", "layer")}
    yield from ((f"{owner} has the column {column}", True) for owner, frame in frames.items() for column in frame)
    for owner, thing in objects.items():
        for member in MEMBERS[owner].split():
            if inspect.ismethod(value := getattr(thing, member)):
                yield from signature_facts(f"{owner}.{member}", value)
            else:
                yield f"{owner}.{member}", type(value).__name__ if type(value).__module__ == "builtins" else "object"


def hook_facts(model, _):
    draft = public_objects(model)["draft"]
    yield "Draft", isinstance(draft, pkgutil.resolve_name("playground.hooks:Draft"))
    for name in ("prompt", "settings", "story"):
        value = getattr(draft.request, name)
        yield f"request.{name}", type(getattr(dataclasses.replace(draft.request, **{name: value}), name)).__name__
    kinds = {kind.__name__: kind.model_json_schema()["properties"] for kind in (Story, Entry)}
    kinds["Settings"] = {name: knob.json_schema() | {"default": knob.default} for name, knob in KNOBS.items()}
    for kind, fields in kinds.items():
        for name, schema in fields.items():
            bounds = {key: value for key, value in schema.items() if key.lower().endswith(("minimum", "maximum"))}
            yield f"{kind}.{name}", [schema.get("default"), bounds]


def flag_facts(*_):
    for command, parser in build_parser()._subparsers._group_actions[0].choices.items():
        yield f"{command} requires", [action.dest for action in parser._actions if action.required]
        for action in parser._actions:
            kind = action.type.__name__ if action.type in (int, float, Path) else None
            for flag in action.option_strings or [action.dest]:
                yield f"{command} {flag}", [type(action).__name__, action.nargs, action.const, action.default, kind]


def leaves(name, value):
    """An answer's fields. Of a float or a value that changes with each call, only the type."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        yield from leaves(name, value[0])
    elif isinstance(value, dict) and not name.endswith("top_logprobs"):
        for key, inner in value.items():
            yield from leaves(f"{name} {key}", inner)
    else:
        varies = isinstance(value, float) or name.endswith(("id", "created", "logprobs", "why answers context"))
        yield name, type(value).__name__ if varies else value


def route_facts(_, http):
    description = http.get("/openapi.json").json()
    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            name = body.get("anyOf", [body])[0].get("$ref", "").rpartition("/")[2]
            body, query = description["components"]["schemas"].get(name, {}), operation.get("parameters", [])
            yield f"{route} requires", body.get("required", []) + [one["name"] for one in query if one["required"]]
            for field, schema in [*body.get("properties", {}).items(), *((q["name"], q["schema"]) for q in query)]:
                yield f"{route} {field}", schema.get("default")
    for route in UNLISTED_ROUTES:
        yield route, http.request(*route.split(), json={}).status_code
    for parameter in http.get("/gradio_api/info").json()["named_endpoints"]["/generate"]["parameters"]:
        yield f"Gradio /generate {parameter['parameter_name']}", parameter["parameter_default"]
    for path, body in CALLS.items():
        yield from leaves(f"{path} answers", http.post(path, json=body).json())


def text_facts(model, _):
    chatting = playground.load("tales-byte", precision="exact", device="cpu", chat_template="chatml")
    for messages in CHATS:
        yield json.dumps(messages), chatting.chat(messages, seed=7, max_new_tokens=48).text
    for knobs in RUNS:
        arguments = {"seed": 7, "max_new_tokens": 48} | knobs | ({"story": STORY} if "story" in knobs else {})
        samples = model.generate(PROMPT, **arguments).samples
        yield json.dumps(knobs), [[sample.text, sample.finish_reason] for sample in samples]


def number_facts(model, _):
    for knobs in ({}, {"ablate": ["head 1.2", "mlp 0"]}, STEERING):
        why, name = model.why(PROMPT, token="n", versus="t", **knobs), json.dumps(knobs)
        yield f"{name} logit_difference", why.logit_difference
        yield f"{name} contributions", why.contributions
        yield f"{name} context", list(why.context)
        yield f"{name} lens", [layer.logprob for layer in why.lens]
        yield f"{name} attention", why.attention[1, 2].tolist()
        yield f"{name} reads", why.reads[1, 2].tolist()
        yield f"{name} next_logits", model.next_logits(PROMPT, **knobs)[97:123].tolist()
        yield f"{name} score", model.score(PROMPT, **knobs).logprobs[1:]
        yield f"{name} score of a continuation", model.score("ng who", prompt=PROMPT, **knobs).logprobs


PARTS = {
    **{"python": python_facts, "hooks": hook_facts, "flags": flag_facts, "routes": route_facts},
    **{"texts": text_facts, "numbers": number_facts},
}


def facts_of(part, model, http):
    return json.loads(json.dumps(dict(PARTS[part](model, http)), default=float))


def released(part):
    files = (json.loads(release.read_text(encoding="utf-8")) for release in RELEASES)
    return {name: fact for file in files for name, fact in file.get(part, {}).items()}


# The facts that list every stage. The released stages must keep their order; these were added, and are off by default.
ORDERS = {"Settings.sampler_order", "/llama/completion answers generation_settings sampler_order"}
LATER_STAGES = ("top_h", "p_less")


def without_later_stages(fact):
    return [without_later_stages(part) for part in fact if part not in LATER_STAGES] if isinstance(fact, list) else fact


@pytest.mark.parametrize("part", PARTS)
def test_all_that_was_released_still_stands(part, tales, tales_server):
    today, expected = facts_of(part, tales, tales_server.http), released(part)
    assert expected
    if part == "numbers":
        expected = {name: pytest.approx(fact, abs=1e-3) for name, fact in expected.items()}
    for name in ORDERS & expected.keys() & today.keys():
        today[name] = without_later_stages(today[name])
    assert {name: today.get(name, "REMOVED") for name in expected} == expected


if __name__ == "__main__":
    from tests.support.browser import running

    sections, tales = [], playground.load("tales-byte", precision="exact", device="cpu")
    with running("tales-byte") as server:
        for part in PARTS:
            facts, known = facts_of(part, tales, server.http), released(part)
            lines = (f"  {json.dumps(name)}: {json.dumps(fact)}" for name, fact in facts.items() if name not in known)
            sections.append(f'"{part}": {{\n' + ",\n".join(lines))
    Path(sys.argv[1]).write_text("{\n" + "\n},\n".join(sections) + "\n}\n}\n", encoding="utf-8")
