"""What the page's scripts can ask for. Each feed turns a request into messages, and none knows Gradio."""

from collections.abc import Callable
from typing import Any

from playground.engine.library import ModelLibrary
from playground.ui.feeds import carrying, loading, looking, story, writing
from playground.ui.feeds.orders import Feed

FEEDS: dict[str, Callable[[ModelLibrary, Any], Feed]] = {
    "model": loading.model_feed,
    "write": writing.write_feed,
    "compare": writing.compare_feed,
    "inspect": looking.inspect_feed,
    "order": looking.order_feed,
    "score": looking.score_feed,
    "make-link": carrying.make_link,
    "open-link": carrying.open_link,
    "code": carrying.show_code,
    "may-upload": carrying.may_upload,
    "export-preset": carrying.export_preset,
    "import-presets": carrying.import_presets,
    "context": story.context_feed,
    "import-story": story.import_story,
    "export-story": story.export_story,
    "upload-soft-prompt": story.upload_soft_prompt,
}
