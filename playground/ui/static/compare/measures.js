// Figures that describe texts. Those about words compare models whatever their tokens are.

import { bits } from "../shared/format.js";

const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });

function wordRuns(text, length) {
  const words = [...segmenter.segment(text.toLowerCase())].filter((part) => part.isWordLike).map((part) => part.segment);
  return words.slice(length - 1).map((_, start) => words.slice(start, start + length).join(" "));
}

const distinctShare = (items) => (items.length ? new Set(items).size / items.length : null);
const mean = (numbers) => (numbers.length ? numbers.reduce((sum, number) => sum + number) / numbers.length : null);

/** Each takes the cells of one setting, a cell being `{text, tokens}`, and gives null if there is too little text. */
export const MEASURES = {
  repetition: {
    title: "Repetition",
    help: "share of three-word runs that repeat an earlier one",
    of: (cells) => mean(cells.map(({ text }) => distinctShare(wordRuns(text, 3))).filter((share) => share !== null).map((share) => 1 - share)),
  },
  diversity: {
    title: "Diversity",
    help: "share of distinct word pairs, over all seeds",
    of: (cells) => distinctShare(cells.flatMap(({ text }) => wordRuns(text, 2))),
  },
  mean_surprise: {
    title: "Mean surprise",
    help: "bits per token, by the model's own probabilities",
    of: (cells) => mean(cells.flatMap(({ tokens }) => tokens.map(({ lp }) => bits(lp)))),
  },
  bits_per_byte: {
    title: "Mean surprise",
    help: "bits per byte, which is fair to different tokenizers",
    of: (cells) => {
      const tokens = cells.flatMap((cell) => cell.tokens).filter(({ end }) => !end);
      const bytes = tokens.reduce((sum, { size, text }) => sum + (size ?? new TextEncoder().encode(text).length), 0);
      return bytes ? tokens.reduce((sum, { lp }) => sum + bits(lp), 0) / bytes : null;
    },
  },
};

/** The place of the first token at which a text leaves another, or null while it has not. Unless `byIds`, by text. */
export function partingPlace(tokens, others, byIds) {
  if (byIds) {
    const place = tokens.findIndex((token, index) => index < others.length && token.id !== others[index].id);
    return place < 0 ? null : place;
  }
  const other = others.map((token) => token.text).join("");
  for (let place = 0, offset = 0; place < tokens.length && offset < other.length; offset += tokens[place++].text.length) {
    if (!tokens[place].text.startsWith(other.slice(offset, offset + tokens[place].text.length))) return place;
  }
  return null;
}
