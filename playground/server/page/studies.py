"""The handlers for studies, which compare settings over many prompts. The browser keeps the generated texts."""

from contextlib import closing

from playground.errors import ItemDict, ItemList, PlaygroundError
from playground.evaluate.prompt_files import read_prompts
from playground.evaluate.study import Design, Study, Written, files_of
from playground.evaluate.study_runs import write_cells
from playground.server.page.loading import loaded_model
from playground.server.page.payloads import AddonChoice, FilePayload, PanelValues, Payload, Updates, panel_settings
from playground.server.pool import ModelPool


class _StudyPayload(Payload):
    model: str
    prompts: ItemList[str]
    references: ItemList[str] | None = None
    settings: ItemDict[str, PanelValues]
    seeds: ItemList[str]


class _ReportPayload(Payload):
    design: Design
    texts: ItemList[Written]


def import_prompts(pool: ModelPool, payload: FilePayload) -> Updates:
    yield [{"type": "result", **read_prompts(payload.content, payload.name)._asdict()}]


def write_study(pool: ModelPool, payload: _StudyPayload) -> Updates:
    if any(AddonChoice.read(knobs) != AddonChoice() for knobs in payload.settings.values()):
        raise PlaygroundError("A study takes no hooks and no soft prompt; switch them off.")
    settings = {name: panel_settings(knobs) for name, knobs in payload.settings.items()}
    model = yield from loaded_model(pool, payload.model)
    fields = payload.model_dump(exclude={"settings"})
    design = Design.of(settings, precision=model.precision, **fields)
    pool.limits.check("batch", design.size)
    pool.limits.check("prompt", sum(map(len, design.references or ())))
    yield [{"type": "start", "design": design.model_dump(), "size": design.size}]
    # On ZeroGPU all of it must go into one call.
    with closing(write_cells(model, None, design, design.cells(), is_windowed=not model.metered)) as batches:
        for texts in batches:
            yield [{"type": "texts", "texts": [text.model_dump() for text in texts]}] if texts else []


def report_study(pool: ModelPool, payload: _ReportPayload) -> Updates:
    pool.limits.check("batch", payload.design.size)
    pool.limits.check("prompt", sum(len(text.token_ids) for text in payload.texts))
    study = Study(payload.design, payload.texts)
    yield [{"type": "result", "rows": study.shown_rows(), "notices": study.notices, "files": files_of(study)}]
