// Put a report in place of a notebook's plain drawing. Wherever this cannot run, the drawing stays.

/**
 * @param {string} name of the drawing
 * @param {string} packed the report, compressed with gzip, in Base64
 */
export async function embed(name, packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const srcdoc = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  // A copied cell has the same name.
  for (const plain of document.querySelectorAll(`#lm-playground-${name}:not([data-started])`)) {
    plain.setAttribute("data-started", "");
    const frame = Object.assign(document.createElement("iframe"), { title: "LM Playground" });
    frame.setAttribute("sandbox", "allow-scripts allow-downloads");
    frame.style.cssText = "display:block;width:100%;height:0;border:0";
    addEventListener("message", ({ source, data }) => {
      if (source !== frame.contentWindow || !Number.isFinite(data?.height)) return;
      const [red, green, blue] = (getComputedStyle(plain).color.match(/[\d.]+/g) ?? []).map(Number);
      frame.contentWindow?.postMessage({ isDark: red + green + blue > 384 }, "*");
      frame.style.height = `${data.height}px`;
      plain.setAttribute("style", "display:none");
    });
    plain.after(Object.assign(frame, { srcdoc }));
  }
}
