"""`preset=` and `--preset`."""

import json

import pytest

from playground import PlaygroundError, PlaygroundWarning
from playground.cli import build_parser, main
from playground.cli.arguments import opening_flags, opening_settings
from playground.sampling.presets import PRESETS
from playground.sampling.settings import Settings


def test_knobs_override_a_preset_even_at_their_defaults(byte_model, byte_folder, capsys):
    run = byte_model.generate("Once", preset="balanced", top_p=1, top_k=20, seed=1, max_new_tokens=9)
    assert run.settings == Settings(temperature=0.8, top_k=20, seed=1, max_new_tokens=9)
    flags = ["--preset=Balanced", "--top-p=1", "--top-k=20", "--seed=1", "--max-new-tokens=9"]
    main(["generate", "--model", str(byte_folder), "--prompt=Once", *flags])
    assert capsys.readouterr().out == run.text + "\n"
    assert "temperature" in byte_model.score("Once upon", preset="Greedy").removed_by


def test_a_file_says_what_it_leaves_out(byte_model, tmp_path):
    file = tmp_path / "old#1.presets"
    file.write_text(json.dumps([{"preset": "Cold", "temp": 0.3, "odd": 7}, {"preset": "Hot", "temp": 1.7}]))
    with pytest.warns(PlaygroundWarning) as notices:
        assert byte_model.generate(preset=file).settings.temperature == 0.3
    assert all(words in " ".join(str(notice.message) for notice in notices) for words in ("odd", "#NAME"))
    assert byte_model.generate(preset=f"{file}#Hot").settings.temperature == 1.7
    for preset, message in ((f"{file}#Warm", "choose from"), ("Balancd", "did you mean"), (3, "name or the path")):
        with pytest.raises(PlaygroundError, match=message):
            byte_model.generate(preset=preset)


@pytest.mark.parametrize(
    ("flags", "expected", "is_told"),
    [
        ([], None, False),
        (["--temperature=0.5"], Settings(temperature=0.5), True),
        (["--temperature=1"], Settings(), True),
        (["--temperature=0.5", "--preset=Balanced"], PRESETS["Balanced"].but(temperature=0.5), False),
        (["--preset=Raw model"], Settings(), False),
    ],
)
def test_what_serve_and_a_space_open_with(capsys, flags, expected, is_told):
    parse = build_parser().parse_args
    assert opening_settings(parse(["serve", *flags])) == expected
    assert ("without its usual top-p 0.95" in capsys.readouterr().err) == is_told
    exported = opening_flags(parse(["space", "--out=unused", *flags]))
    assert ("without its usual top-p 0.95" in capsys.readouterr().err) == is_told
    assert opening_settings(parse(["serve", *exported])) == expected
