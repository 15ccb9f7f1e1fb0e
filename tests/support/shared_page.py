"""One page for a module's tests, as opening one takes longer than most of them."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import BALANCED, Visitor

_RESET = """async ([model, knobs]) => {
  const views = await import(new URL("playground/static/shared/views.js", document.baseURI));
  const { database, panel, picker } = await views.surroundings();
  for (const { id } of database.list("story")) await database.erase(id);
  for (const fold of document.querySelectorAll("#main details.card")) fold.open = fold.innerText.startsWith("Memory");
  panel.set({ ...panel.neutral, ...knobs });
  await panel.values();
  picker.set(model);
  await picker.choose();
}"""


@pytest.fixture(scope="module")
def shared_page(browser):
    """Gives the module's page on a server, with the knobs and the model set back. Texts are the caller's to renew."""
    visitors = {}

    def reset(server, model, **knobs):
        if server not in visitors:
            visitors[server] = Visitor(browser, server.url)
        visitor = visitors[server]
        for other in set(visitor.context.pages) - {visitor.page}:
            other.close()
        assert not visitor.errors
        visitor.page.evaluate(_RESET, [model, BALANCED | knobs])
        expect(visitor.page.get_by_label("Model", exact=True)).to_have_value(model)
        return visitor

    yield reset
    for visitor in visitors.values():
        visitor.leave()
