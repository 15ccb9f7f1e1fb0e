import pytest

from playground import PlaygroundError
from playground.hooks import install
from playground.request import Request
from playground.story import Entry, Story
from tests.support.browser import PROMPT

GREEDY = {"temperature": 0, "max_new_tokens": 12}
BAN_E = "kobold.logits[1][kobold.encode('e')[1] + 1] = -math.huge"
# Writes a, b, c, … by a count of its own.
ALPHABET = {"top": "local count = 0", "genmod": "kobold.logits[1][98 + count] = math.huge count = count + 1"}
STORY = Story(
    prompt="The miller had a cat.",
    actions=(" It slept.", " It woke."),
    memory="A tale.",
    entries=(
        Entry(keys="cat", content="The cat is grey.", other={"folder": 7}),
        Entry(keys="wolf", content="The wolf is old."),
    ),
    other={"wifolders_d": {"7": {"name": "Pets"}}},
)


def value_of(model, script, expression, prompt=PROMPT, **options):
    hook = script(outmod=f"kobold.outputs[1] = tostring({expression})")
    return model.generate(prompt, hooks=[hook], max_new_tokens=1, **options).text


@pytest.mark.parametrize("as_ids", [False, True])
def test_the_three_modifiers(tales, script, as_ids):
    hook = script(
        inmod="kobold.submission = kobold.submission .. ' the king' kobold.settings.settemp = 0",
        genmod=BAN_E,
        outmod="kobold.outputs[1] = kobold.outputs[1]:upper()",
    )
    run = tales.generate(tales.tokenizer.encode(PROMPT) if as_ids else PROMPT, hooks=[str(hook)], max_new_tokens=12)
    steps = list(run)
    expected = tales.generate(PROMPT + " the king", hooks=["no_letter_e"], **GREEDY).text.upper()
    assert "".join(step.text for step in steps) == run.text == expected
    assert {line.removed_by for step in steps for line in step.trace.candidates if line.token_id == ord("e")} == {
        "hook script"
    }
    assert run.notices == [f"script set the submission to '{PROMPT} the king', temperature to 0.0, for this run."]


def test_several_scripts_nest_and_share_the_submission(tales, script):
    hooks = [
        script(
            name=name,
            inmod=f"kobold.submission = kobold.submission .. '{name}'",
            outmod=f"kobold.outputs[1] = kobold.outputs[1] .. kobold.submission .. '{name}'",
        )
        for name in "ab"
    ]
    assert tales.generate("x", hooks=hooks, max_new_tokens=1, forced=[ord(">")]).text == ">xbaaxbab"


def test_each_sample_and_each_run_has_its_own_state(tales, script):
    hook = install(script(**ALPHABET))
    runs = [tales.generate(PROMPT, hooks=[hook], n=n, max_new_tokens=4) for n in (1, 3)]
    assert [sample.text for run in runs for sample in run.samples] == ["abcd"] * 4


@pytest.mark.parametrize("options", [{}, {"echo": True}])
@pytest.mark.parametrize("n", [1, 2])
def test_continue_and_the_inspector_catch_up(tales, script, options, n):
    request = Request(PROMPT, written=list(b"abc"), hooks=(install(script(**ALPHABET)),), **options)
    assert [sample.text for sample in tales.generate(request, max_new_tokens=2, n=n).samples] == ["de"] * n
    trace, drawn = tales.inspect(request, also=[ord("d")])
    assert ([line.token_id for line in trace.candidates if not line.removed_by], drawn) == ([ord("d")], None)


def test_math_random_follows_the_seed(tales, script):
    hook = install(script(genmod="kobold.logits[1][math.random(98, 123)] = 99"))
    run = tales.generate(PROMPT, hooks=[hook], n=2, max_new_tokens=12)
    again = tales.generate(PROMPT, hooks=[hook], seed=run.seed, first_sample=1, max_new_tokens=12)
    assert run.text != run.samples[1].text == again.text


def test_beams_take_logits_and_refuse_halting(tales, script):
    options = {"num_beams": 3, "max_new_tokens": 12}
    expected = tales.generate(PROMPT, hooks=["no_letter_e"], **options).text
    assert tales.generate(PROMPT, hooks=[script(genmod=BAN_E)], **options).text == expected
    with pytest.raises(PlaygroundError, match="set num_beams to 1"):
        tales.generate(PROMPT, hooks=[script(genmod="kobold.halt_generation()")], **options).wait()


def test_halting(tales, script):
    hook = script(genmod="if kobold.generated_cols == 3 then kobold.halt_generation() end")
    (sample,) = tales.generate(PROMPT, hooks=[hook], **GREEDY).samples
    assert (len(sample.token_ids), sample.finish_reason, sample.stopped_by) == (4, "stop", "script")
    hook = script(inmod="kobold.halt_generation()", outmod="kobold.outputs[1] = kobold.outputs[1] .. 'No.'")
    for options in ({}, {"num_beams": 2}):
        run = tales.generate(PROMPT, hooks=[hook], **options)
        assert ([step.text for step in run], run.samples[0].token_ids) == (["No."], [])


def test_restarting(tales, script):
    hook = script(
        inmod="if kobold.feedback then kobold.submission = ' The wolf' end",
        outmod="if not kobold.feedback then kobold.restart_generation(1) end",
    )
    first = tales.generate(PROMPT, **GREEDY).text
    second = tales.generate(f"{PROMPT}{first} The wolf", **GREEDY).text
    assert tales.generate(PROMPT, hooks=[hook], **GREEDY).text == first + second
    hook = script(inmod="kobold.halt_generation()", outmod="kobold.outputs[1] = 'x' kobold.restart_generation()")
    run = tales.generate(PROMPT, hooks=[hook])
    assert (run.text, run.notices) == ("x" * 9, ["script asked for another generation, but the limit is 8."])


def test_replacing_generated_tokens(tales, script):
    hook = script(genmod="if kobold.generated_cols == 3 then kobold.generated[1][2] = 81 end")
    start = bytearray(tales.generate(PROMPT, **GREEDY).samples[0].token_ids[:4])
    start[1] = 81
    expected = tales.generate(PROMPT, forced=list(start), **GREEDY).samples[0]
    run = tales.generate(PROMPT, hooks=[hook], **GREEDY)
    assert ("".join(step.text for step in run), run.samples[0].token_ids) == (expected.text, expected.token_ids)
    assert "replaced generated tokens" in run.notices[0]


def test_a_change_in_genmod_counts_from_the_next_token(tales, script):
    hook = script(genmod="if kobold.generated_cols == 2 then kobold.memory = 'The wolf, the wolf!' end")
    start = tales.generate(story=STORY, **GREEDY).samples[0].token_ids[:3]
    changed = STORY.model_copy(update={"memory": "The wolf, the wolf!"})
    expected = tales.generate(story=changed, forced=start, **GREEDY).samples[0]
    run = tales.generate(story=STORY, hooks=[hook], **GREEDY)
    assert run.samples[0].logprobs[3:] == pytest.approx(expected.logprobs[3:], abs=1e-3)
    assert run.samples[0].story == changed.model_copy(update={"actions": (*STORY.actions, expected.text)})
    assert "memory to 'The wolf, the wolf!'" in run.notices[0]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("kobold.story[0].content .. kobold.story:reverse_iter()().content", "The miller had a cat. A wolf!"),
        ("#kobold.worldinfo .. kobold.worldinfo[2].key .. tostring(kobold.worldinfo[3])", "2wolfnil"),
        ("kobold.worldinfo.folders[1].name .. kobold.worldinfo.folders:finduid(7)[1].content", "PetsThe cat is grey."),
        (
            "kobold.worldinfo:compute_context(kobold.submission)",
            f"A tale.\nThe cat is grey.\nThe wolf is old.\n{STORY.text} A wolf!",
        ),
        ("kobold.worldinfo[1]:compute_context('wolf', {scan_story = false})", f"A tale.\n{STORY.text} A wolf!"),
        ("kobold.decode(kobold.encode('é€')) .. kobold.decode(97) .. kobold.settings.genamt", "é€a1"),
    ],
)
def test_what_a_script_reads(tales, script, expression, expected):
    assert value_of(tales, script, expression, " A wolf!", story=STORY) == expected


def test_in_a_chat_the_submission_is_the_last_message(chat_model, script):
    hook = script(inmod="kobold.submission = kobold.submission:upper()")
    expected = chat_model.chat([{"role": "user", "content": "THE KING"}], **GREEDY).samples[0].logprobs
    run = chat_model.chat([{"role": "user", "content": "the king"}], hooks=[hook], **GREEDY)
    assert run.samples[0].logprobs == pytest.approx(expected, abs=1e-3)


def test_a_script_that_restarts_knows_how_the_story_has_grown(tales, script):
    hook = script(
        "local before",
        outmod="""
        local size = 0
        for _ in kobold.story:forward_iter() do size = size + 1 end
        if kobold.feedback then
          kobold.worldinfo[1].content, kobold.outputs[1] = kobold.outputs[1], ""
        elseif before and size > before then
          kobold.restart_generation()
        end
        before = size""",
    )
    first = tales.generate(" It ran.", story=STORY, **GREEDY).text
    (sample,) = tales.generate(" It ran.", story=STORY, hooks=[hook], **GREEDY).samples
    assert (sample.text, sample.story.actions[-2:]) == (first, (" It ran.", first))
    assert sample.story.entries[0].content == tales.tokenizer.decode(sample.token_ids[12:])


def test_the_config_file(tales, script):
    path = script(
        """
        local lines = {}
        do
          local file <close> = kobold.get_config_file()
          if not file:read(0) then file:write("one\\n", 2) end
          file:seek("set")
          for line in file:lines() do lines[#lines + 1] = line end
        end
        assert(not kobold.is_config_file_open)""",
        outmod="kobold.outputs[1] = table.concat(lines, '+') kobold.get_config_file(true):write('used')",
    )
    hook, config = install(path), path.with_name("script.lua.conf")
    assert config.read_text() == "one\n2"
    config.write_text("a\nb\n")
    assert tales.generate(hooks=[hook], max_new_tokens=1).text == "a+b"
    assert config.read_text() == "used"


def test_print_and_warn(tales, script, capsys):
    run = tales.generate(hooks=[script("print('up', 1)", outmod="warn('careful')")], n=2, max_new_tokens=1)
    run.wait()
    assert (capsys.readouterr().err, run.notices) == ("[script] up\t1\n", ["script warns: careful"])


@pytest.mark.parametrize(
    ("modifiers", "message"),
    [
        ({}, "has none of inmod"),
        ({"top": "if"}, r"failed to load \(script.lua:4"),
        ({"top": "require('json')"}, r'require\("json"\) is not supported'),
        ({"inmod": "return kobold.custmodpth"}, r"in inmod \(script.lua:5: kobold.custmodpth is not supported"),
        ({"inmod": "kobold.settings.setadventure = true"}, "writing kobold.settings.setadventure is not"),
        ({"inmod": "kobold.settings.settopp = 7"}, "top_p must be"),
        ({"inmod": "kobold.memory = {}"}, "kobold.memory must be a string"),
        ({"inmod": "kobold.decode(999)"}, "id 999"),
        ({"genmod": "kobold.submission = 'x'"}, "only in inmod"),
        ({"genmod": "kobold.logits[1][5] = nil"}, "must stay a list of 256 numbers"),
        ({"genmod": "kobold.logits[1][98] = 0/0"}, "NaN"),
        ({"genmod": "kobold.restart_generation()"}, "only in outmod"),
        ({"outmod": "kobold.outputs[2] = 'x'"}, "has one row"),
        ({"outmod": "kobold.outputs[1] = 5"}, "must stay a string"),
    ],
)
def test_mistakes_are_named(tales, script, modifiers, message):
    with pytest.raises(PlaygroundError, match=message):
        tales.generate(PROMPT, hooks=[script(**modifiers)], max_new_tokens=2).wait()


def test_the_logits_are_the_models_and_act_as_a_list(tales, script):
    hook = script(
        "local best, count = 1, 0",
        genmod="""
        local row, copy = kobold.logits[1], {}
        for column, logit in next, row do
          best, count, copy[column] = logit > row[best] and column or best, count + 1, 0
        end
        copy[34], kobold.logits[1] = 50, copy""",
        outmod="kobold.outputs[1] = ('%s %d %d'):format(kobold.outputs[1], best - 1, count)",
    )
    assert tales.generate(PROMPT, hooks=[hook], max_new_tokens=1).text == f"! {tales.next_logits(PROMPT).argmax()} 256"
