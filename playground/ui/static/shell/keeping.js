// Where the page's work is kept, and what the user is told about it.

/** @import {Story} from "../store/records.js" */
import { button, Messages } from "../shared/dom.js";
import { download } from "../shared/files.js";
import { enter } from "../shared/server.js";
import { writeBackup } from "../store/backup.js";
import { Database } from "../store/database.js";
import { Disk } from "../store/disk.js";
import { leftovers, migrate } from "../store/migration.js";
import { EXPORTED, hasMuchToExport } from "../store/unexported.js";

const GUEST =
  "Your work stays in this browser, and only the listed models run. For the library on disk and any other model, open the whole address that the server printed, with its token.";
const MUCH = "Much of your work is only in this browser, which may clear it. ";

/**
 * Open the browser's storage, and the library on disk if this page may.
 * @param {boolean} keepsLibrary whether the server has one
 * @param {Story} blank
 */
export async function openStorage(keepsLibrary, blank) {
  // Pasting the address into an open page changes only its fragment.
  addEventListener("hashchange", () => keepsLibrary && location.hash.startsWith("#token=") && location.reload());
  const [database, folder] = await Promise.all([Database.open(), keepsLibrary ? enter() : ""]);
  const isGuest = keepsLibrary && !folder;
  const problems = await migrate(database, blank);
  const disk = folder ? new Disk(database) : null;
  const [warnings, advice, reminder] = [new Messages(), new Messages(), new Messages()];
  let said = "";
  const warn = () => {
    const all = [database.problem || disk?.problem, ...problems].filter(Boolean);
    if (said !== all.join()) warnings.show(all, "refusal");
    said = all.join();
  };
  database.listen(warn);
  warn();

  const putOff = () => {
    database.set(EXPORTED, Date.now());
    reminder.show();
  };
  const exportAll = async () => {
    download("lm-playground-library.json", await writeBackup(database, leftovers()));
    putOff();
  };
  const advise = (/** @type {string} */ news) => advice.show([[news, " ", button("Got it", () => advice.show())]]);
  if (isGuest) advise(GUEST);
  if (disk) {
    disk.onProblem = warn;
    database.listen(({ moved }) => {
      if (moved) advise(`Another browser changed the same work, so both are kept. This one's is “${moved.to.name}”.`);
    });
    await disk.start();
  } else {
    guardBrowserCopy(database, async () => {
      if (reminder.element.hasChildNodes() || !(await hasMuchToExport(database))) return;
      reminder.show([[MUCH, button("Export it", exportAll), " ", button("Later", putOff)]]);
    });
  }
  return { database, folder, isGuest, exportAll, banners: [warnings, advice, reminder].map(({ element }) => element) };
}

/**
 * Ask the browser not to evict the work, and `check` on it now and then while it changes.
 * @param {Database} database
 * @param {() => Promise<void>} check
 */
function guardBrowserCopy(database, check) {
  let [hasAsked, isDue, pause] = [false, false, 1000];
  const timed = async () => {
    const began = performance.now();
    await check();
    pause = Math.max(5000, 500 * (performance.now() - began)); // a long story is read less often
    isDue = false;
  };
  const changed = () => {
    if (!database.items.size) return; // Firefox asks the user, so not before there is something to keep
    if (!hasAsked) navigator.storage?.persist?.().catch(() => {});
    if (!isDue) setTimeout(timed, pause);
    hasAsked = isDue = true;
  };
  database.listen(changed);
  changed();
}
