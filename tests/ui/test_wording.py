import re

import pytest

from playground import PlaygroundError
from playground.sampling.notices import idle_knob_notices
from playground.sampling.settings import KNOBS, Settings
from playground.server.page.panel import with_titles


@pytest.mark.parametrize("name", KNOBS)
def test_a_bad_value_is_named_by_its_title(name):
    with pytest.raises(PlaygroundError) as refusal:
        Settings.of({name: [None]})
    assert with_titles(str(refusal.value)).startswith(f"{KNOBS[name].title} ")


def test_notices_have_no_code_names():
    notices = idle_knob_notices(Settings(num_beams=2, temperature=0.5, seed=1, top_p=0.5, dry_base=2))
    assert with_titles(notices[-1]) == "Beam search does not sample, so Temperature, Top-p and Seed are not used."
    assert not re.search("_", "".join(map(with_titles, notices)))


@pytest.mark.parametrize(
    "text", ["not 'top_p'.", "see models/top_p/a", "top_p.json is empty", "--top-p", "a stop string"]
)
def test_the_users_own_words_stay(text):
    assert with_titles(text) == text
