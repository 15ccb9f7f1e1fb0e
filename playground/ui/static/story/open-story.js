// The story that is open: its log and its runs, kept in step with the database and so with other tabs.

/** @import {Database} from "../store/database.js" */
/** @import {Change, Edit, Item, Node, Part, RunNode, Story} from "../store/records.js" */
/** @import {Splice} from "../text/typing.js" */
import { newId, newItem, titleOf } from "../store/records.js";
import { THIS_TAB } from "../text/this-tab.js";
import { piecesOfRuns, Tree, textOf } from "../text/tree.js";
import { Burst, joined } from "../text/typing.js";
import { StoryLog } from "./story-log.js";

const isChange = (/** @type {Part} */ part) => part.type === "change";

const READ_BY_SCRIPTS = ["wifolders_d", "folder", "group", "comment", "keysecondary"];

/** The part of another tool's fields that userscripts can read. The rest may be large. */
const forScripts = (other = {}) =>
  Object.fromEntries(Object.entries(other).filter(([name]) => READ_BY_SCRIPTS.includes(name)));

export class OpenStory {
  #database;
  /** @type {Burst<{id: number, splice?: Splice, field?: string}>} */
  #burst = new Burst();

  /**
   * @param {Database} database
   * @param {Item} item
   * @param {Part[]} parts
   */
  constructor(database, item, parts) {
    this.#database = database;
    this.item = item;
    this.log = new StoryLog(parts.filter(isChange), THIS_TAB);
    this.tree = new Tree(/** @type {Node[]} */ (parts.filter((part) => !isChange(part))));
    // A reload may have cut off the last renaming.
    const name = item.named ? item.name : titleOf(this.log.slice(0, 400));
    if (name !== item.name) database.patch(item.id, { name });
  }

  /**
   * A story that is not stored yet.
   * @param {Database} database
   * @param {Story} story
   */
  static of(database, story) {
    const item = { ...newItem("story", story.name || titleOf(story.prompt)), named: Boolean(story.name) };
    return new OpenStory(database, item, [{ type: "change", id: newId(), story }]);
  }

  get name() {
    return (this.#database.items.get(this.item.id) ?? this.item).name;
  }

  /** The name that the user or a file gave it, if any. */
  get givenName() {
    return (this.#database.items.get(this.item.id) ?? this.item).named ? this.name : "";
  }

  /**
   * Returns what they did to the text.
   * @param {Part[]} parts that another tab wrote
   */
  receive(parts) {
    this.tree.add(/** @type {Node[]} */ (parts.filter((part) => !isChange(part))));
    return parts.filter(isChange).flatMap((change) => this.log.receive(change));
  }

  /** @param {Part[]} parts which are in the log or the tree already */
  save(parts) {
    const database = this.#database;
    const item = database.items.get(this.item.id);
    const name = (item ?? this.item).named ? this.name : titleOf(this.log.slice(0, 400));
    if (!item) {
      const all = [...this.log.changes, ...this.tree.nodes.values()];
      return database.create({ item: { ...this.item, name, updated: Date.now(), deleted: false }, parts: all }, this);
    }
    if (name !== item.name || item.deleted || Date.now() - item.updated > 10_000) {
      database.patch(item.id, { ...(!item.named && { name }), updated: Date.now(), deleted: false });
    }
    return database.put(item.id, parts, this);
  }

  /** @param {Node[]} nodes */
  saveNodes(nodes) {
    this.#burst.end();
    this.tree.add(nodes);
    this.save(nodes);
  }

  /** @param {Edit & Pick<Change, "travel" | "run">} edit */
  change(edit, id = newId(this.log.version)) {
    /** @type {Change} */
    const change = { type: "change", id, by: THIS_TAB, ...edit };
    this.log.add(change);
    this.save([change]);
    return id;
  }

  /** @param {"undo" | "redo"} direction */
  travel(direction) {
    const edit = this.log.reversal(direction);
    if (edit) this.change({ ...edit, travel: direction });
  }

  /** The step that is still being typed, unless anything has happened since. */
  #openStep() {
    const { step } = this.#burst;
    return step?.id === this.log.version ? step : null;
  }

  /** @param {Splice} next */
  type(next) {
    const open = this.#openStep();
    const longer = open?.splice && joined(open.splice, next);
    if (longer) this.log.retract();
    const splice = longer ?? next;
    this.#burst.extend({ id: this.change({ turns: this.log.typed(splice) }, longer ? open?.id : undefined), splice });
  }

  /**
   * Change the notes. Typing on in one field is one step, unless it deletes, which would erase what was typed.
   * @param {Edit} edit
   * @param {string} field empty for a step of its own
   * @param {boolean} deletes
   */
  note(edit, field = "", deletes = false) {
    const key = field && `${field} ${deletes}`;
    const open = this.#openStep();
    this.#burst.extend({ id: this.change(edit, key && open?.field === key ? open.id : undefined), field: key });
  }

  /**
   * Add a lorebook's entries, as one step. A placeholder that the story has keeps its text.
   * @param {Story} book
   */
  addLorebook({ entries: added, placeholders: more = {} }) {
    const { entries, placeholders = {} } = this.log.notes;
    const missing = Object.entries(more).filter(([name]) => !Object.hasOwn(placeholders, name));
    this.note({
      entries: { at: entries.length, count: 0, added },
      ...(missing.length > 0 && { fields: { placeholders: { ...placeholders, ...Object.fromEntries(missing) } } }),
    });
  }

  /** Whether an earlier release imported it, and may have only carried settings that now have an effect. */
  get mayBeOutdated() {
    const { changes, notes } = this.log;
    const carries = (/** @type {{other?: object}} */ { other = {} }) => Object.keys(other).length > 0;
    // Once is enough, even if it was undone.
    const isCurrent = changes.some(({ story, fields, entries }) =>
      story ? story.case_sensitive !== undefined : entries && fields?.case_sensitive !== undefined,
    );
    return !isCurrent && (carries(notes) || notes.entries.some(carries));
  }

  /**
   * A step of its own, so that earlier runs keep the context that they had.
   * @param {Story} upgraded
   */
  upgrade({ entries, case_sensitive, scan_characters, placeholders }) {
    this.note({
      entries: { at: 0, count: entries.length, added: entries },
      fields: { case_sensitive, scan_characters, placeholders },
    });
  }

  /** @param {RunNode} run */
  piecesOf(run) {
    return piecesOfRuns(this.tree.chain(run).runs);
  }

  /**
   * The turn that is a run's text, as it wrote it; otherwise -1.
   * @param {RunNode | null} run
   */
  turnOf(run) {
    const turn = run ? this.log.authors.lastIndexOf(run.id) : -1;
    return run && turn >= 0 && textOf(this.piecesOf(run)) === this.log.turns[turn] ? turn : -1;
  }

  /** The run that wrote the last turn, or a newer one that wrote inside the story, while its turn is as it wrote it. */
  get lastRun() {
    const { authors } = this.log;
    const intact = (id = 0) => {
      const run = this.tree.nodes.get(id);
      return run?.type === "run" && this.turnOf(run) >= 0 ? run : null;
    };
    const newest = intact(authors.reduce((most, id) => Math.max(most, id), 0));
    return newest && this.tree.chain(newest).typed.here ? newest : intact(authors.at(-1));
  }

  /**
   * Make a run's text a turn.
   * @param {RunNode} run
   * @param {RunNode | null} rival an earlier try, which gives way unless somebody has written after it or in it
   * @param {number} place where it goes otherwise
   */
  addTurn(run, rival, place = Infinity) {
    const text = textOf(this.piecesOf(run));
    if (text) this.change(this.log.written(text, run.id, { replaces: this.yielding(rival), place }));
  }

  /**
   * The turn that another try would replace; otherwise -1.
   * @param {RunNode | null} rival
   */
  yielding(rival) {
    return rival?.id === this.lastRun?.id ? this.turnOf(rival) : -1;
  }

  /**
   * Keep what a run's userscripts did to the memory, the note and the world info.
   * @param {RunNode} run
   */
  keepScriptEdits(run) {
    const { fields = {}, entries = [] } = run.end?.notes ?? {};
    const seen = this.sent(run).entries;
    if (Object.keys(fields).length) this.change({ fields });
    for (const { at, entry } of entries) {
      const old = this.log.notes.entries[at];
      // The writer's own change, made meanwhile, wins.
      if (old?.content !== seen[at]?.content || String(old.keys) !== String(seen[at].keys)) continue;
      this.change({ entries: { at, count: 1, added: [{ ...entry, other: { ...old.other, ...entry.other } }] } });
    }
  }

  /**
   * What the server needs of the story: as it stands, or as it stood for a node's runs.
   * @param {Node} [node]
   */
  sent(node) {
    const { version = this.log.version, turns = Infinity, cut } = node ? this.tree.chain(node).typed : {};
    const log = this.log.at(version);
    const seen = log.turns.slice(0, turns);
    if (cut) seen.push(seen.pop()?.slice(0, cut) ?? "");
    const { other, entries, ...notes } = log.notes;
    return {
      ...notes,
      other: forScripts(other),
      prompt: seen[0] ?? "",
      actions: seen.slice(1),
      entries: entries.map((entry) => ({ ...entry, other: forScripts(entry.other) })),
    };
  }
}
