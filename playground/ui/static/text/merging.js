// Places and edits in a text that somebody else has changed meanwhile.

/** @import {Splice} from "./typing.js" */
import { difference } from "./typing.js";

const growth = (/** @type {Splice} */ { from, to, insert }) => insert.length - (to - from);
const hasEffect = (/** @type {Splice} */ { from, to, insert }) => to > from || insert !== "";

/**
 * Where a place is after some edits. It stays in front of what is inserted right at it.
 * @param {number} place
 * @param {Splice[]} splices
 */
export function placeAfter(place, splices) {
  return splices.reduce(
    (at, splice) => (at <= splice.from ? at : at < splice.to ? splice.from : at + growth(splice)),
    place,
  );
}

/**
 * @param {string} text
 * @param {Splice[]} splices
 */
export function withEdits(text, splices) {
  return splices.reduce((now, { from, to, insert }) => now.slice(0, from) + insert + now.slice(to), text);
}

/**
 * The same edits, ordered so that each lies before the last and counts its places in the original text.
 * @param {Splice[]} splices of which none touches what another inserts
 */
export function fromTheEnd(splices) {
  /** @type {Splice[]} */
  const ordered = [];
  for (let splice of splices) {
    let place = ordered.length;
    for (; place && ordered[place - 1].from + ordered[place - 1].insert.length <= splice.from; place--) {
      const by = growth(ordered[place - 1]);
      splice = { ...splice, from: splice.from - by, to: splice.to - by };
    }
    ordered.splice(place, 0, splice);
  }
  return ordered;
}

/**
 * An edit, for the text that another has changed first. It never deletes what the other inserted.
 * @param {Splice} own
 * @param {Splice} other
 * @param {boolean} leads whose insertion comes first, where both are at one place
 * @returns {Splice[]}
 */
function behind(own, other, leads) {
  const end = other.from + other.insert.length;
  const shifted = (/** @type {number} */ place) => Math.max(end, place + growth(other));
  const isFirst = own.from < other.from || (own.from === other.from && leads);
  return [
    { from: shifted(own.from), to: shifted(own.to), insert: isFirst ? "" : own.insert },
    { from: Math.min(own.from, other.from), to: Math.min(own.to, other.from), insert: isFirst ? own.insert : "" },
  ].filter(hasEffect);
}

/**
 * Two series of edits of one text, each as it applies after the other. Both orders give the same text.
 * @param {Splice[]} own few
 * @param {Splice[]} others
 * @returns {[Splice[], Splice[]]}
 */
export function crossed(own, others) {
  if (!own.length || !others.length) return [own, others];
  if (own.length === 1 && others.length === 1)
    return [behind(own[0], others[0], true), behind(others[0], own[0], false)];
  let [mine, theirs] = [own, others];
  if (others.length > 1) {
    theirs = others.flatMap((other) => {
      const [next, passed] = crossed(mine, [other]);
      mine = next;
      return passed;
    });
  } else {
    mine = own.flatMap((one) => {
      const [passed, next] = crossed([one], theirs);
      theirs = next;
      return passed;
    });
  }
  return [mine, theirs];
}

/**
 * Change a value from `was` to `wanted`, keeping what others have done to it since.
 * @param {any} was
 * @param {any} wanted
 * @param {any} now
 * @returns {any}
 */
export function merged(was, wanted, now) {
  const same = (/** @type {unknown} */ one, /** @type {unknown} */ other) =>
    one === other || JSON.stringify(one) === JSON.stringify(other);
  const all = [was, wanted, now];
  if (same(was, now)) return wanted;
  if (same(was, wanted)) return now;
  if (all.every((value) => typeof value === "string"))
    return withEdits(now, crossed([difference(was, wanted, Infinity)], [difference(was, now, Infinity)])[0]);
  if (!all.every((value) => value?.constructor === Object)) return now;
  const fields = Object.keys({ ...now, ...wanted }).map((name) => [name, merged(was[name], wanted[name], now[name])]);
  return Object.fromEntries(fields.filter(([, value]) => value !== undefined));
}
