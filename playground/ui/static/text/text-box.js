// A box for a text that a tab works on. What is typed in it is kept in the library, like any other text.

/** @import {Database} from "../store/database.js" */
import { Manuscript } from "./manuscript.js";
import { Surface } from "./surface.js";

/**
 * @param {Database} database
 * @param {{id: string, label: string, placeholder: string}} names
 * @param {string} example
 * @param {{submit: () => unknown, changed: () => void}} host
 */
export async function textBox(database, names, example, host) {
  const manuscript = await new Manuscript(database, names.id).restore(example);
  const draw = () => {
    surface.draw([{ text: manuscript.text }]);
    host.changed();
  };
  const surface = new Surface(names, {
    submit: host.submit,
    edit: (splice) => {
      manuscript.type(splice);
      draw();
    },
    travel: (direction) => manuscript.travel(direction).then(draw),
  });
  manuscript.onForeignChange = () => surface.keepingCaret(draw);
  surface.draw([{ text: manuscript.text }]);
  return {
    element: surface.box,
    text: () => manuscript.text,
    /** @param {string} text */
    set(text) {
      if (text === manuscript.text) return;
      manuscript.beginWith(text);
      draw();
    },
  };
}
