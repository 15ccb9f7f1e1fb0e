// A comparison over many prompts.

/** @import {Comparison, Study} from "../../store/records.js" */
import { studyView } from "../../compare/study.js";
import { el } from "../../shared/dom.js";
import { count } from "../../shared/format.js";

/** @param {{record: Comparison & {study: Study}}} section */
export default function savedStudy({ record: { plan, notices, study } }) {
  const said = [...notices, ...(study.report?.notices ?? [])].map((notice) => el("p.notice", {}, notice));
  const status = `${plan.variants[0].model} · ${count(study.texts.length, "text")}`;
  return [el("p.status", {}, status), el(".messages", {}, said), studyView(study)];
}
