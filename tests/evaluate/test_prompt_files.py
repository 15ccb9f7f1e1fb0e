import pytest

from playground import PlaygroundError
from playground.evaluate.prompt_files import cut_passages, read_prompts

PROMPTS, REFERENCES = ["The king, who", 'Zoë said; "'], [" was old", 'go"']


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.csv", 'prompt,reference\n"The king, who", was old\n"Zoë said; ""","go"""\n'),
        ("p.CSV", 'sep=;\nMy tales;;\n;;\n Prompt ;Human;\nThe king, who; was old;\n;;\n"Zoë said; """;"go""";\n'),
        ("p.txt", 'id\tREFERENCE\tPrompt\n1\t was old\tThe king, who \n2\t"go"""\t"Zoë said; """\n'),
        (
            "p.jsonl",
            '{"prompt": "The king, who", "reference": " was old"}\n\n{"Prompt": "Zoë said; \\"", "human": "go\\""}',
        ),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_people_save_them(name, text, encoding):
    assert read_prompts(text.replace("\n", "\r\n").encode(encoding), name)[:2] == (PROMPTS, REFERENCES)


@pytest.mark.parametrize(
    ("name", "text"),
    [("p.txt", 'The king, who \n\nZoë said; "'), ("p.csv", 'Tales\nprompt\nThe king, who\n"Zoë said; """')],
)
def test_prompts_alone(name, text):
    assert read_prompts(text.encode(), name)[:2] == (PROMPTS, None)


def test_a_missing_space_is_added_and_named():
    found = read_prompts(b"prompt,reference\nThe king,was old", "p.csv")
    assert (found.references, "space" in found.notices[0]) == ([" was old"], True)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("p.csv", "The king,was old", "no column called prompt"),
        ("p.csv", "prompt,reference\nThe king, who,was old", "more cells in line 2"),
        ("p.csv", "prompt,reference\na,b\nc,", "no reference for 'c'"),
        ("p.csv", "prompt,reference\n,b", "no prompt in line 2"),
        ("p.csv", 'prompt,reference\n"a,b', "bad cell in line 2"),
        ("p.jsonl", '"a"\n{"prompt": ', "line 2"),
        ("p.jsonl", '{"text": "a"}', "write each as"),
        ("p.txt", " \n", "no prompts"),
    ],
)
def test_refusals(name, text, words):
    with pytest.raises(PlaygroundError, match=words):
        read_prompts(text.encode(), name)


def test_passages_come_from_all_through_a_book():
    book = "\n\nA title\n\n".join(f"{number}" + " a word\nmore" * 30 for number in range(6)).encode()
    prompts, references, _ = cut_passages(book, "book.txt", 3)
    assert [(prompt[0], len(prompt.split())) for prompt in prompts] == [("0", 20), ("2", 20), ("4", 20)]
    assert prompts[0] + references[0] == "0" + " a word more" * 30
    with pytest.raises(PlaygroundError, match="has 6 paragraphs"):
        cut_passages(book, "book.txt", 7)


def test_stray_spaces_are_dropped_or_named():
    found = read_prompts("prompt, reference\nThe\xa0king,  said".encode(), "p.csv")
    assert (found.references, ["non-breaking" in notice for notice in found.notices]) == ([" said"], [True])


def test_a_cell_of_any_length():
    reference = " was old" * 20_000
    assert read_prompts(f"prompt,reference\nThe king,{reference}".encode(), "p.csv").references == [reference]
