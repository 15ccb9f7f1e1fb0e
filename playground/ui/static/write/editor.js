// What the buttons of Write and Chat do to a text.

/** @import {Panel} from "../panel/panel.js" */
/** @import {Picker} from "../panel/picker.js" */
/** @import {Database} from "../store/database.js" */
/** @import {Knobs, Node, TextNode} from "../store/records.js" */
/** @import {Manuscript} from "../text/manuscript.js" */
/** @import {RunRequest} from "../text/running.js" */
/** @import {Selection} from "../text/writer.js" */
/** @import {Position} from "../why/why.js" */
import { button, enable } from "../shared/dom.js";
import { Refusal } from "../shared/server.js";
import { stateAfter } from "../store/records.js";
import { isBeamSearch, without } from "../text/replay.js";
import { startedIn } from "../text/started.js";
import { textOf } from "../text/tree.js";
import { Writer } from "../text/writer.js";
import { Branches } from "./branches.js";
import { Carry } from "./carry.js";
import { showView, viewOf } from "./viewing.js";

const ONE_SAMPLE = ["n", "best_of"];

/**
 * @typedef {object} EditorHost
 * @property {() => void} [drawn]
 * @property {() => void} [ran]
 * @property {(selection: Selection) => void} [marked]
 * @property {() => boolean} [isReady]
 * @property {(request: RunRequest) => RunRequest} [adjusted] just before it runs
 */

/**
 * @param {Manuscript} text
 * @param {{id: string, label: string, placeholder: string}} names
 * @param {{database: Database, panel: Panel, picker: Picker}} surroundings
 * @param {EditorHost} host
 */
export function editorOf(text, names, { database, panel, picker }, host) {
  const writer = new Writer(
    names,
    { panel, picker },
    {
      state: () => ({ tree: text.tree, node: text.current, pieces: text.tree.pieces(text.current) }),
      edit: (splice) => {
        text.type(splice);
        writer.messages.show();
        writer.show(true);
      },
      travel: (direction) => move(() => text.travel(direction)),
      submit: () => start(goOn),
      writeAt: (caret) => start((model, knobs) => asTyped({ from: caret, to: caret, here: true }, model, knobs)),
      choose: (node) => text.go(node),
      save: (nodes) => text.save(nodes),
      started: ([first]) => text.go(first),
      ended: () => text.touch(),
      drawn,
      marked: host.marked,
      contextOf: () => ({ mayBranch: true }),
      next,
      use: (position, id) => start((model, knobs) => branchAt(position, id, model, knobs)),
    },
  );
  const { messages } = writer;
  const branches = new Branches(database, text, { go: (node) => move(() => text.go(node)), open });
  const carry = new Carry(text, { panel, picker }, messages, () => viewOf(writer, text));

  let moves = Promise.resolve();
  /**
   * Show another text. One move at a time, as each may have to read the database.
   * @param {() => unknown} action
   */
  function move(action) {
    moves = moves.then(async () => {
      writer.stop();
      await action();
      messages.show();
      writer.show();
    });
    return moves;
  }

  /** @param {string} id */
  function open(id) {
    return move(() => text.open(id));
  }

  /** @type {(plan: (model: string, knobs: Knobs) => RunRequest) => Promise<void>} */
  const start = messages.guard(async (plan) => {
    const [model, knobs] = await Promise.all([picker.choose(), panel.values(), moves]);
    if (writer.busy || host.isReady?.() === false) return;
    const [before, planned] = [text.current, plan(model, knobs)];
    const request = host.adjusted?.(planned) ?? planned;
    try {
      await writer.run(text.tree, request);
    } catch (error) {
      if (!(error instanceof Refusal && error.message.includes("started text")) || text.kind === "chat") throw error;
      const again = button("Begin the grammar again at the end", () => start(restartGrammar));
      return messages.show([[error.message, " ", again]], "refusal");
    }
    if (request.mostTokens === undefined && !request.forced) explainRepeat(before, text.current);
    host.ran?.();
  });

  /**
   * @param {Node} before
   * @param {Node} after
   */
  function explainRepeat(before, after) {
    const isRetry =
      before.type === "run" && after.type === "run" && before.batch !== after.batch && before.start === after.start;
    if (
      !isRetry ||
      !text.tree.nodes.has(before.id) ||
      !after.tokens.length ||
      text.tree.text(before) !== text.tree.text(after)
    )
      return;
    if (isBeamSearch(after))
      messages.show(["Beam search has no randomness, so it finds the same text again; change the text or a knob."]);
    else if (after.knobs.temperature === 0)
      messages.show([
        "At temperature 0 the likeliest token always wins, so the text is the same; raise it for another.",
      ]);
    else if (after.seed === before.seed)
      messages.show(["The same seed and settings give the same text; clear the seed for a different try."]);
  }

  /** An answer that has ended its turn. Its end mark must not come to stand inside it. */
  const isFinishedAnswer = (/** @type {Node} */ node) =>
    text.kind === "chat" && node.type === "run" && ["end of text", "stop string"].includes(node.end?.reason ?? "");

  /**
   * Whether a run can go on from a node's token ids. Otherwise the text is read anew, as if it had been typed.
   * @param {Node} node
   * @param {string} model
   */
  function keepsIds(node, model) {
    if (node.type === "text" || node.model !== model || text.tree.chain(node).typed.here) return false;
    // A hook may have trimmed the end, which must stay off.
    return node.end?.edited === undefined && !(node.knobs.hooks && node.end?.hidden) && !isFinishedAnswer(node);
  }

  /**
   * The present text as a node, not yet saved, to write on from.
   * @param {Partial<TextNode>} fields
   * @returns {TextNode}
   */
  function reread(fields = {}) {
    const { length } = text.text;
    return { ...text.edited({ from: length, to: length, insert: "" }), reread: true, ...fields };
  }

  /**
   * @param {Partial<TextNode>} fields
   * @param {string} model
   * @param {Knobs} knobs
   * @returns {RunRequest}
   */
  function asTyped(fields, model, knobs) {
    const node = reread(fields);
    text.save([node]);
    return { from: node, start: 0, model, knobs };
  }

  /** @type {typeof goOn} */
  const restartGrammar = (model, knobs) => asTyped({ restarts: true, reread: false }, model, knobs);

  /**
   * Go on with the run's own random numbers, so that the text is what a longer run would have written.
   * @param {string} model
   * @param {Knobs} knobs
   * @returns {RunRequest}
   */
  function goOn(model, knobs) {
    const node = text.current;
    if (node.type === "text" && !node.here) return { from: node, start: 0, model, knobs };
    if (node.type === "text" || !keepsIds(node, model)) {
      // Or the model would only end the answer again.
      const mustWrite = isFinishedAnswer(node) && !knobs.min_new_tokens && knobs.max_new_tokens !== 0;
      return asTyped({}, model, mustWrite ? { ...knobs, min_new_tokens: 1 } : knobs);
    }
    const seeded = isBeamSearch({ knobs }) ? knobs : { seed: node.seed, ...knobs };
    return { from: node, start: text.tree.tokens(node).length, model, knobs: seeded, sample: node.sample };
  }

  /** @type {typeof goOn} */
  function retry(model, knobs) {
    const node = text.current;
    if (node.type === "text") return goOn(model, knobs);
    const start = node.start + (node.tokens[0]?.picked ? 1 : 0); // a token picked by hand stays
    if (!start || node.model === model) return { from: node, start, model, knobs };
    const { typed } = text.tree.chain(node);
    const own = text.tree.pieces(node).filter(({ run }) => run && text.tree.chain(run).typed === typed);
    const after = (/** @type {typeof own} */ pieces) => text.tree.prompt(node).length + textOf(pieces).length;
    const to = typed.here ? after(own) : text.text.length;
    return asTyped({ from: after(own.slice(0, start)), to, ...(typed.here && { here: true }) }, model, knobs);
  }

  /**
   * @param {Position} position
   * @param {number} id
   * @param {string} model
   * @param {Knobs} knobs
   * @returns {RunRequest}
   */
  function branchAt({ run, place }, id, model, knobs) {
    const request = run
      ? { from: run, start: place, model: run.model, knobs: { seed: run.seed, ...knobs }, sample: run.sample }
      : goOn(model, knobs);
    return {
      ...request,
      forced: [id],
      picked: [request.start],
      mostTokens: knobs.max_new_tokens === 0 ? 1 : undefined,
    };
  }

  /** @returns {Position | null} */
  function next() {
    if (host.isReady?.() === false) return null;
    const { tree, current: node } = text;
    const { model } = picker;
    if (node.type === "text" || !keepsIds(node, model)) {
      const started = startedIn(tree, reread(), panel.knobs);
      return {
        order: { model, ...tree.context(node), prompt: text.text, ...{ started }, written: [], sample: 0, state: [] },
        place: 0,
        defaults: {},
        fixed: {},
        mayBranch: true,
      };
    }
    const tokens = tree.tokens(node);
    return {
      order: {
        model,
        ...tree.context(node),
        written: tokens.map(({ id }) => id),
        sample: node.sample,
        state: stateAfter(tokens.at(-1)),
      },
      ...{ place: tokens.length, defaults: { seed: node.seed }, mayBranch: true },
      fixed: tokens.length ? { token_healing: node.knobs.token_healing } : {},
    };
  }

  /** @type {typeof goOn} */
  const afresh = (model, knobs) => ({ from: text.tree.lastTyped(text.current), start: 0, model, knobs });
  /** @type {typeof goOn} */
  const step = (model, knobs) => ({ ...goOn(model, without(knobs, ONE_SAMPLE)), mostTokens: 1 });
  const action = (
    /** @type {string} */ name,
    /** @type {() => unknown} */ onclick,
    /** @type {string} */ title,
    kind = "action",
  ) => button(name, onclick, { class: kind, title });
  const buttons = {
    generate: action("Generate", () => start(afresh), "Write anew from what you typed", "action primary"),
    continue: action("Continue", () => start(goOn), "Write on from the end (Ctrl+Enter)"),
    step: action("Step", () => start(step), "Write one token"),
    retry: action("Retry", () => start(retry), "Write the last stretch again"),
    undo: action("Undo", () => move(() => text.travel("undo")), "Ctrl+Z"),
    redo: action("Redo", () => move(() => text.travel("redo")), "Ctrl+Shift+Z"),
  };

  function drawn() {
    const idle = !writer.busy;
    for (const name of /** @type {const} */ (["generate", "continue", "step"])) enable(buttons[name], idle);
    enable(buttons.retry, idle && text.current.type === "run");
    enable(buttons.undo, idle && text.canUndo);
    enable(buttons.redo, idle && text.canRedo);
    carry.follow(writer.busy);
    if (idle) branches.draw();
    host.drawn?.();
  }

  /**
   * Write a link's run again.
   * @param {any} link
   * @param {Node} root its prompt
   */
  async function replay(link, root) {
    const knobs = panel.changed(link.knobs);
    panel.adopt(knobs, "Before the link");
    picker.set(link.model);
    await move(() => text.begin([root]));
    const { model, sample, written: given, forced, picked, drawn: mostTokens, started } = link;
    const request = { from: text.current, start: 0, model, sample, given, forced, picked, mostTokens, started };
    if (!given.length && !mostTokens) text.save([text.current]);
    else await writer.run(text.tree, { ...request, knobs: without(knobs, [...ONE_SAMPLE, "max_time"]) });
    if (!link.view) return;
    await picker.loaded();
    if (text.tree.nodes.has(root.id)) await showView(writer, text, link.view);
  }

  text.onForeignChange = () => writer.surface.keepingCaret(() => writer.draw());
  return { writer, buttons, carry, branches, move, open, replay, generate: () => start(afresh) };
}
