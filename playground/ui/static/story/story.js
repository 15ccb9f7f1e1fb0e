// The Story tab. Its turns are written, inspected and branched by the same `Writer` as on the Write tab.

/** @import {Part, RunNode, Story} from "../store/records.js" */
/** @import {RunRequest} from "../text/running.js" */
/** @import {View} from "../shared/views.js" */
import { button, el, enable, fill, refill, select } from "../shared/dom.js";
import { uploadButton } from "../shared/files.js";
import { surroundings, theShell } from "../shared/views.js";
import { Preference } from "../store/preference.js";
import { newId, rootNode } from "../store/records.js";
import { placeAfter } from "../text/merging.js";
import { replacedIn, textOf } from "../text/tree.js";
import { commandOf } from "../text/typing.js";
import { Writer } from "../text/writer.js";
import { OpenStory } from "./open-story.js";
import { ContextView } from "./story-context.js";
import { StoryFiles } from "./story-files.js";
import { StoryHistory } from "./story-history.js";
import { StoryNotes } from "./story-notes.js";
import { StoryWindow } from "./window.js";

const NAMES = { id: "story-text", label: "Story", placeholder: "Begin a story, or import one. Ctrl+Enter writes on." };

/**
 * @param {View} view
 * @param {{blank: Story}} setup
 */
export default async function storyTab(view, { blank }) {
  const { database, panel, picker } = await surroundings();
  const lastOpen = new Preference(database, "story", "");
  let story = OpenStory.of(database, blank);
  /** @type {RunNode | null} the run that is being written */
  let writing = null;
  /** @type {RunNode | null} the last run, if it wrote nothing and so has no turn */
  let silent = null;
  /** @type {RunNode | null} the try that it may replace */
  let rival = null;
  let place = Infinity; // where in the story it writes
  /** @type {Promise<unknown>} a run must not begin before it */
  let upgrading = Promise.resolve();

  const pager = new StoryWindow(() => story, showPart);
  const notes = new StoryNotes(
    () => story,
    panel,
    changed,
    (file) => files.import(file),
  );
  const history = new StoryHistory(() => story, {
    copy: (version) =>
      show(
        OpenStory.of(database, { ...story.log.at(version).story, name: `${story.name || "Untitled"} (earlier)` }),
        true,
      ),
    add: (run) => edit(() => story.addTurn(run, null)),
  });
  const context = new ContextView(() => {
    const run = shownRun();
    return {
      last:
        run &&
        (() => ({
          model: run.model,
          knobs: { ...run.knobs, seed: run.seed },
          story: story.sent(run),
          // No pass of the model has read the last token.
          output: textOf(story.tree.tokens(run).slice(0, -1)),
        })),
      next: () => ({ model: picker.model, knobs: panel.knobs, story: story.sent() }),
    };
  });
  const writer = new Writer(
    NAMES,
    { panel, picker },
    {
      state: () => ({ tree: story.tree, node: shownRun(), pieces: shownPieces() }),
      edit: ({ from, to, insert }) => {
        story.type({ from: pager.start + from, to: pager.start + to, insert });
        changed();
      },
      travel,
      submit: () => generate(false),
      writeAt: (caret) => generate(false, pager.start + caret),
      choose(run) {
        if (writing) writing = run;
        else if (run !== story.lastRun) story.addTurn(run, story.lastRun);
        context.refresh(false);
      },
      save: (nodes) => story.saveNodes(nodes),
      started([run]) {
        writing = run;
        pager.include(taken().to);
      },
      ended() {
        if (!writing) return;
        story.keepScriptEdits(writing);
        story.addTurn(writing, rival, place);
        silent = story.lastRun === writing ? null : writing;
        writing = null;
        context.refresh(false);
      },
      drawn,
      contextOf: (run) => ({ story: () => story.sent(run), mayBranch: isLastTurn(run) }),
      reported: () => ({
        story: { ...story.sent(), name: story.givenName },
        note: (pager.start || pager.after) && "This is a part of the story. The Library imports all of it.",
      }),
      next: null,
      use: ({ run, place }, id) =>
        start((_, knobs) => {
          if (!run) return null;
          aimAt(story.lastRun);
          // The context left room for one turn's length, so a branch keeps that length.
          const length = Number(run.knobs.max_new_tokens ?? panel.neutral.max_new_tokens);
          const own = { seed: run.seed, ...knobs, max_new_tokens: run.knobs.max_new_tokens };
          return {
            from: run,
            start: place,
            model: run.model,
            knobs: own,
            sample: run.sample,
            forced: [id],
            picked: [place],
            mostTokens: Math.max(1, length - place),
          };
        }),
    },
  );
  const { messages } = writer;
  const files = new StoryFiles(() => story, messages, {
    show: (imported) => show(OpenStory.of(database, imported), true),
    edit,
  });

  const shownRun = () => writing ?? silent ?? story.lastRun;

  /** @param {RunNode} run */
  function isLastTurn(run) {
    const last = story.lastRun;
    return last !== null && story.tree.chain(last).typed === story.tree.chain(run).typed;
  }

  /** @type {(plan: (model: string, knobs: RunNode["knobs"]) => RunRequest | null) => Promise<void>} */
  const start = messages.guard(async (plan) => {
    const [model, knobs] = await Promise.all([picker.choose(), panel.values(), upgrading]);
    const request = writer.busy ? null : plan(model, knobs);
    if (request) await writer.run(story.tree, { ...request, story: story.sent(request.from) });
  });

  /**
   * @param {boolean} isRetry
   * @param {number} caret where to write, if not at the end
   */
  function generate(isRetry, caret = Infinity) {
    return start((model, knobs) => {
      const { log } = story;
      aimAt(isRetry ? story.lastRun : null, caret);
      const { turn, cut } = rival ? { turn: story.turnOf(rival), cut: 0 } : log.locate(Math.min(caret, log.length));
      const from = {
        ...rootNode("", newId(log.version)),
        ...{ version: log.version, turns: cut ? turn + 1 : turn },
        ...(place < Infinity && { here: true, cut }),
      };
      story.saveNodes([from]);
      return { from, start: 0, model, knobs };
    });
  }

  /**
   * @param {RunNode | null} earlier the try that the next run replaces
   * @param {number} caret
   */
  function aimAt(earlier, caret = Infinity) {
    rival = earlier;
    place = earlier && story.tree.chain(earlier).typed.here ? story.log.offsetOf(story.turnOf(earlier) + 1) : caret;
  }

  /** The stretch of the story whose place a run in progress takes. */
  function taken() {
    const { log } = story;
    const turn = story.yielding(rival);
    const from = turn < 0 ? Math.min(place, log.length) : log.offsetOf(turn);
    return { from, to: from + (log.turns[turn]?.length ?? 0) };
  }

  function shownPieces() {
    const pieces = pager.pieces();
    if (!writing) return pieces;
    const { from, to } = taken();
    if (to < pager.start || from > story.log.length - pager.after) return pieces;
    return replacedIn(pieces, from - pager.start, to - pager.start, story.piecesOf(writing));
  }

  /**
   * Show what another tab has written, around this tab's caret and its run.
   * @param {Part[]} parts
   */
  function receive(parts) {
    const [{ start }, { length }, { surface }] = [pager, story.log, writer];
    // The box also holds the run in progress, which the story does not have yet.
    const extra = surface.input.value.length - (length - pager.after - start);
    const edge = writing ? taken().from : Infinity;
    const splices = story.receive(parts);
    const moved = (/** @type {number} */ caret) =>
      start + caret > edge
        ? placeAfter(Math.max(edge, start + caret - extra), splices) + Math.min(extra, start + caret - edge)
        : placeAfter(start + caret, splices);
    place = placeAfter(place, splices);
    pager.follow(splices, length, moved(surface.input.selectionEnd));
    surface.keepingCaret(
      () => writer.draw(),
      (caret) => moved(caret) - pager.start,
    );
    context.refresh();
  }

  /** After the writer has changed the story. */
  function changed() {
    silent = null;
    if (lastOpen.value !== story.item.id) lastOpen.set(story.item.id);
    writer.messages.show();
    writer.show();
    // Sending a whole book takes a moment, so it waits for a longer pause.
    context.refresh(true, story.log.turns.length > 5000 ? 1500 : 250);
  }

  /** @param {() => unknown} action */
  function edit(action) {
    writer.stop();
    action();
    changed();
  }

  /** @param {"undo" | "redo"} direction */
  function travel(direction) {
    if (writer.busy || !story.log.own[direction].length) return;
    edit(() => {
      story.travel(direction);
      for (const { from } of story.log.newest?.made ?? []) pager.include(from);
    });
  }

  /** @param {{from: number, to: number}} [found] */
  function showPart(found) {
    const { input, box } = writer.surface;
    writer.show();
    box.scrollTop = pager.after ? 0 : box.scrollHeight;
    if (!found) return;
    input.setSelectionRange(found.from, found.to);
    writer.surface.showSelection();
  }

  /**
   * @param {OpenStory} next
   * @param {boolean} isNew whether to store it at once
   */
  function show(next, isNew = false) {
    writer.stop();
    story = next;
    if (isNew) story.save([]);
    pager.moveTo(Infinity);
    changed();
    context.refresh(false);
    drawShelf();
    writer.surface.box.scrollTop = writer.surface.box.scrollHeight;
    upgrading = files.upgrade();
  }

  /** @param {string} id */
  async function open(id) {
    const [item, parts] = [database.items.get(id), await database.parts(id)];
    show(item && parts.length ? new OpenStory(database, item, parts) : OpenStory.of(database, blank));
  }

  const buttons = {
    generate: button("Generate", () => generate(false), { class: "action primary", title: "Write on (Ctrl+Enter)" }),
    retry: button("Retry", () => generate(true), { class: "action", title: "Write the last turn again" }),
    undo: button("Undo", () => travel("undo"), { class: "action", title: "Ctrl+Z" }),
    redo: button("Redo", () => travel("redo"), { class: "action", title: "Ctrl+Shift+Z" }),
  };

  function drawn() {
    const idle = !writer.busy;
    enable(buttons.generate, idle);
    enable(buttons.retry, idle && story.lastRun !== null);
    enable(buttons.undo, idle && story.log.own.undo.length > 0);
    enable(buttons.redo, idle && story.log.own.redo.length > 0);
    notes.draw();
    if (idle) history.draw();
  }

  const shelf = el("span.shelf");
  function drawShelf() {
    const choices = database.list("story").map(({ id, name }) => [id, name || "Untitled"]);
    if (!choices.some(([id]) => id === story.item.id))
      choices.unshift([
        story.item.id,
        database.items.has(story.item.id) ? `${story.name} (in the trash)` : "A new story",
      ]);
    refill(shelf, select("Open story", choices, story.item.id, open));
  }

  database.listen(({ owner, parts = [], items, erased, moved }, source) => {
    if (moved?.from === story.item.id) {
      story.item = moved.to;
      lastOpen.set(moved.to.id);
    }
    if (erased || items?.some(({ kind }) => kind === "story")) drawShelf();
    if (owner === story.item.id && source !== story) receive(parts);
  });
  // The browser's own Undo knows nothing of other tabs' changes to these boxes.
  notes.element.addEventListener("keydown", (event) => {
    const command = commandOf(event);
    if (command !== "undo" && command !== "redo") return;
    event.preventDefault();
    travel(command);
  });
  panel.onChange(() => context.refresh());
  picker.onChange(() => context.refresh());

  const manage = button("Manage", async () => (await theShell()).library.open(), {
    title: "Rename, duplicate or delete stories in the Library",
  });
  const tools = [
    button("New", () => show(OpenStory.of(database, blank))),
    uploadButton("Import…", ".json,.txt,.md,.lorebook,.scenario,.png", files.import),
    files.exportMenu(),
    manage,
  ];
  fill(
    view.root,
    [el(".toolbar.stories", {}, shelf, tools), pager.element, writer.layOut(Object.values(buttons), [])],
    [writer.why.element, el(".beside", {}, notes.element, context.element, history.element)],
  );
  await open(lastOpen.value);
  return { open };
}
