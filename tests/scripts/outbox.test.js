import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { Outbox } from "../../playground/ui/static/store/outbox.js";
import "./support.js";

const apply = (records, writes) => {
  for (const { key, value, fields } of writes)
    records[key] = fields ? { ...(records[key] ?? value), ...fields } : value;
  return records;
};

const step = fc.oneof(
  fc.record({ put: fc.constantFrom("a", "b") }),
  fc.record({ patch: fc.constantFrom("name", "deleted") }),
  fc.record({ works: fc.boolean() }),
);

test("whichever transactions fail and whenever they end, the disk and the outbox hold the latest of everything", () =>
  fc.assert(
    fc.asyncProperty(fc.array(step, { minLength: 10, maxLength: 40 }), async (steps) => {
      const [disk, wanted, open] = [{}, {}, []];
      const outbox = new Outbox((writes) => new Promise((resolve, reject) => open.push({ writes, resolve, reject })));
      const end = async (works) => {
        const oldest = open.shift();
        if (oldest) works ? oldest.resolve(apply(disk, oldest.writes)) : oldest.reject();
        await new Promise(setImmediate);
      };
      for (const [time, { put, patch, works }] of steps.entries()) {
        if (put || patch) {
          const fields = patch && { [patch]: time };
          const write = { store: "s", key: put ?? "item", value: put ? time : { ...wanted.item, ...fields }, fields };
          apply(wanted, [write]);
          outbox.send([write]);
        } else await end(works);
        assert.deepEqual(apply({ ...disk }, outbox.unnoted), wanted, "closing the page would lose something");
        if (!open.length && !outbox.hasOverdue) assert.deepEqual(disk, wanted, "no warning, though one is due");
      }
      while (open.length) await end(false);
      outbox.send([]);
      await end(true);
      assert.deepEqual([disk, outbox.writes], [wanted, []]);
    }),
  ));
