import re
from dataclasses import fields

from playground.server.limits import Limits, limit_flag
from tests.support.process import ROOT


def test_every_link_leads_to_a_file():
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_every_limit_is_stated_with_its_default():
    lines = (ROOT / "docs" / "deploy.md").read_text(encoding="utf-8").splitlines()
    for limit in fields(Limits):
        assert any(f"`{limit_flag(limit.name)}`" in line and f" {limit.default:,}" in line for line in lines), (
            limit.name
        )
