// The view's terms, for a newcomer.

import { el } from "../shared/dom.js";

const TERMS = {
  Logit: "A token's score before it becomes a probability. Every part of the model adds something to it.",
  Layer: "One of the steps that the text passes through, from left to right in the grid.",
  Head: "A part of a layer that looks at earlier tokens and copies something from them.",
  MLP: "The part of a layer that works on what the heads brought, with what the model learnt in training.",
  "Embedding, biases": "What the last token brings by itself, and what the model adds whatever the text is.",
  "Looked, read":
    "Where a head's attention went, and how much what it found there helps this token (blue) or its rival (orange).",
  Ablation: "Switching a part off, to see whether it mattered.",
  "Direct, total":
    "What a part adds to the lead itself, and what the lead loses without it, by way of later layers too.",
  Patching:
    "Running a changed text with one part's output taken from the original, to see how much of the answer returns.",
  Circuit:
    "A few connections between parts that do a job alone. Its faithfulness is the share of the job that they do.",
  Neuron: "One of an MLP's thousands of units. It fires on some words, and then pushes some tokens up.",
  "␣": "A space. Most tokens begin with one.",
};

export function glossary() {
  const entries = Object.entries(TERMS).map(([term, meaning]) => [el("dt", {}, term), el("dd", {}, meaning)]);
  return el("details.glossary", {}, el("summary", {}, "What do these words mean?"), el("dl", {}, entries));
}
