// The Ctrl+K palette. Its choices are links and buttons, among which the arrow keys move.
import { load, part } from "./live.js";

const dialog = /** @type {HTMLDialogElement} */ (part("palette"));
const input = /** @type {HTMLInputElement} */ (dialog.querySelector("input"));

/** @param {string} selector */
const all = (selector) => [...dialog.querySelectorAll(selector)].filter((one) => one instanceof HTMLElement);
const choices = () => all("#choices :is(a, button):not([hidden])");

async function filter() {
  const query = input.value;
  for (const own of all("[data-words]")) {
    own.hidden = !`${own.textContent} ${own.dataset.words}`.toLowerCase().includes(query.trim().toLowerCase());
  }
  part("found").replaceChildren();
  const page = await load(`/find?q=${encodeURIComponent(query)}`).catch(() => null);
  if (query === input.value) part("found").replaceChildren(...(page?.querySelectorAll("body > main > a") ?? []));
}

export function openPalette() {
  input.value = "";
  dialog.showModal();
  void filter();
}

input.addEventListener("input", filter);
dialog.addEventListener("keydown", (event) => {
  const ring = [input, ...choices()];
  const at = ring.findIndex((one) => one === document.activeElement);
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.isComposing) return;
  if (step) ring.at((at + step) % ring.length)?.focus();
  else if (event.key === "Enter" && at === 0) ring[1]?.click();
  else return void (event.key.length === 1 && input.focus());
  event.preventDefault();
});
