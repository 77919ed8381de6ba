// The next message: its text, which outlasts the page, and the files that wait to go with it.
import { part, refresh, send, toast } from "./live.js";

/** @type {Map<Element, import("./live.js").Attached>} */
const waiting = new Map();
/** @type {Promise<unknown>} */
let uploading = Promise.resolve();

/** @param {File} file */
async function add(file) {
  const { attached, error } = await send(`/upload?for=message&name=${encodeURIComponent(file.name)}`, file);
  if (!attached) return toast(error?.message);
  const chip = Object.assign(document.createElement("button"), {
    type: "button",
    title: part("attached").dataset.remove,
  });
  const src = `data:image/jpeg;base64,${attached.thumbnail}`;
  chip.append(
    attached.thumbnail ? Object.assign(document.createElement("img"), { src, alt: "" }) : "",
    `${attached.name} ×`,
  );
  chip.addEventListener("click", () => {
    waiting.delete(chip);
    chip.remove();
    part("text").focus();
  });
  waiting.set(chip, { ...attached, thumbnail: null });
  part("attached").append(chip);
  void refresh();
}

/** @param {File} file */
export const attach = (file) => (uploading = uploading.then(() => add(file)));

/** What a message is sent with, once all has been uploaded. */
export const attached = () => uploading.then(() => JSON.stringify([...waiting.values()]));

export function clearAttached() {
  waiting.clear();
  part("attached").replaceChildren();
}

const box = () => /** @type {HTMLTextAreaElement | null} */ (document.getElementById("text"));

export const keepDraft = () => sessionStorage.setItem("draft", box()?.value ?? sessionStorage.getItem("draft") ?? "");

/** @param {string} [unsent] What is to go before it */
export function restoreDraft(unsent) {
  const text = [unsent, unsent ? box()?.value : sessionStorage.getItem("draft")].filter(Boolean).join("\n");
  Object.assign(box() ?? {}, { value: text });
}
