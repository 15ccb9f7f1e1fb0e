// What the library on disk has yet to be sent. A mark is written in the transaction of the change that it stands for.

/** @import {Write} from "./outbox.js" */

export const UNSENT = "unsent";
/** Stands in a mark's key in place of an item's id. */
export const SETTINGS = 0;
export const [WHOLE, ERASED] = ["*", "erased"];

/**
 * Its key is `[item, what]`, where `what` is a part's id, a field's name, WHOLE or ERASED; or `[SETTINGS, name]`.
 * @typedef {object} Mark
 * @property {number} tag differs with each write
 * @property {boolean} isEdit made here, and not a copy of something that the disk may have in a later state
 * @property {number} [updated] of an erased item
 */

/** @type {(isEdit: boolean) => Mark} */
export const newMark = (isEdit) => ({ tag: Math.random(), isEdit });
/** @type {(id: string | number) => IDBKeyRange} */
export const marksOf = (id) => IDBKeyRange.bound([id], [id, []]);
export const allMarks = () => IDBKeyRange.lowerBound([]);

/**
 * @param {IDBTransaction} transaction
 * @param {Write} write
 */
export function mark(transaction, { store, key, fields, isCopy }) {
  const marks = transaction.objectStore(UNSENT);
  if (store !== "items") return void marks.put(newMark(!isCopy), store === "parts" ? key : [SETTINGS, key]);
  const names = Object.keys(fields ?? {});
  for (const name of names) marks.put(newMark(true), [key, name]);
  if (names.length) return;
  marks.put(newMark(false), [key, WHOLE]);
  marks.delete([key, ERASED]);
}
