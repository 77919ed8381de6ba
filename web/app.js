// What the pages' buttons, forms and keys do. An element says so in its data- attributes.
import { attach, attached, clearAttached, keepDraft, restoreDraft } from "./composer.js";
import { follow, labelled, load, markWords, part, refresh, send, toast } from "./live.js";
import { announce, askToNotify } from "./news.js";
import { openPalette } from "./palette.js";
import { dictate, speak } from "./speech.js";

const MAX_UPLOAD = 256e6;
const words = document.body.dataset;

/**
 * Has a command in the message box do what a button does.
 * @param {string} id Of the button's parent
 * @param {Record<string, string>} [values]
 */
function press(id, values) {
  const button = document.querySelector(/** @type {"a"} */ (`#${id} > *`));
  if (button && values) button.dataset.values = String(new URLSearchParams(values));
  button?.click();
}

/**
 * Says whether it was done.
 * @param {string} address
 * @param {BodyInit} body
 */
async function post(address, body) {
  const answer = await send(address, body);
  toast(answer.error?.message ?? answer.notice);
  if (answer.draft) restoreDraft(answer.draft);
  if (answer.press) press(answer.press, answer.values);
  if (answer.go && (location.pathname !== "/" || !/^\/(\?|$)/.test(answer.go))) location.assign(answer.go);
  else if (answer.go && answer.go !== `/${location.search}`) {
    history.replaceState(null, "", answer.go);
    follow();
  }
  void refresh();
  return !answer.error;
}

/** @type {Set<HTMLElement>} */
const waiting = new Set();

/**
 * @param {HTMLElement} element A button or a form
 * @param {HTMLElement | null} [submitter]
 */
async function act(element, submitter) {
  const { do: action, values, question, preview } = element.dataset;
  if (waiting.has(element)) return;
  const form = element instanceof HTMLFormElement ? element : undefined;
  const given = Object.fromEntries([...new URLSearchParams(values), ...new FormData(form, submitter)]);
  waiting.add(element);
  if (element.id === "composer") given.files = await attached();
  // A preview says what would change, and its values tie the action to that.
  const shown = preview ? await send(`/do/${preview}`, JSON.stringify(given)) : {};
  if (shown.error) toast(shown.error.message);
  const isAgreed = !shown.error && (!question || confirm(`${question}\n\n${shown.notice ?? ""}`.trim()));
  const isDone = isAgreed && (await post(`/do/${action}`, JSON.stringify({ ...given, ...shown.values })));
  waiting.delete(element);
  // What has been typed meanwhile stays.
  const typed = form?.id === "composer" ? String(new FormData(form).get("text")) : "";
  if (isDone) form?.reset();
  if (isDone && element.id === "composer") {
    clearAttached();
    const sent = String(given.text);
    Object.assign(part("text"), { value: typed.startsWith(sent) ? typed.slice(sent.length) : typed });
    keepDraft();
  }
  if (isDone && action?.startsWith("chat/")) {
    part("scroll").scrollTop = part("scroll").scrollHeight;
    part("text").focus();
  }
}

/** @param {Iterable<File>} files */
async function upload(files) {
  for (const file of [...files]) {
    if (file.size > MAX_UPLOAD) return toast(words.large);
    if (location.pathname === "/") void attach(file);
    else if (!(await post(`/upload?name=${encodeURIComponent(file.name)}`, file))) return;
  }
  if (!["/", "/library"].includes(location.pathname)) location.assign("/library");
}

/**
 * @param {string} name
 * @param {string} value
 */
function prefer(name, value) {
  document.cookie = `hestia-${name}=${value}; path=/; max-age=31536000; samesite=strict`;
}

/** @type {Record<string, () => void>} */
const commands = {
  palette: openPalette,
  notify: askToNotify,
  dictate: () => void dictate(),
  theme() {
    const own = document.documentElement.dataset;
    const isDark = own.theme ? own.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    prefer("theme", (own.theme = isDark ? "light" : "dark"));
  },
  language() {
    prefer("lang", document.documentElement.lang === "zh" ? "en" : "zh");
    location.reload();
  },
};

/** @param {string} address */
async function openSheet(address) {
  const page = await load(address).catch(() => toast(words.lost));
  if (!page) return;
  part("opened").replaceChildren(...(page.querySelector("main")?.children ?? []));
  /** @type {HTMLDialogElement} */ (part("sheet")).showModal();
  part("opened").querySelector("mark")?.scrollIntoView({ block: "center" });
}

document.addEventListener("click", (event) => {
  const target = event.target instanceof Element ? event.target.closest("button, a") : null;
  if (!(target instanceof HTMLElement)) return;
  const data = target.dataset;
  // By the second click of a double one, another button may be under the pointer.
  if (event.detail > 1 && target instanceof HTMLButtonElement) event.preventDefault();
  else if (data.do) void act(target);
  else if (data.command) commands[data.command]?.();
  else if (data.speak) void speak(target);
  else if (data.reveal) {
    part(data.reveal).hidden = false;
    part(data.reveal)
      .querySelector(/** @type {"input"} */ ("textarea, input"))
      ?.focus();
  } else if ("copy" in data) {
    void navigator.clipboard.writeText(target.nextElementSibling?.textContent ?? "").then(() => toast(words.copied));
  } else if ("suggest" in data) {
    Object.assign(part("text"), { value: target.textContent }).focus();
  } else if ("sheet" in data && target instanceof HTMLAnchorElement) {
    event.preventDefault();
    void openSheet(target.href);
  }
});

document.addEventListener("submit", (event) => {
  if (!(event.target instanceof HTMLFormElement && event.target.dataset.do)) return;
  event.preventDefault();
  void act(event.target, event.submitter);
});

document.addEventListener("reset", ({ target }) => {
  if (target instanceof HTMLFormElement && target.id.startsWith("edit-")) {
    target.hidden = true;
    part("main").focus({ preventScroll: true });
  }
});

document.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLInputElement && target.files) void upload(target.files).then(() => (target.value = ""));
  else if (target instanceof HTMLSelectElement && target.name === "only") target.form?.submit();
});

document.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "k" && (event.ctrlKey || event.metaKey)) openPalette();
  else if (event.key === "Enter" && !event.shiftKey && event.target instanceof HTMLTextAreaElement)
    event.target.form?.requestSubmit();
  else if (event.key === "Escape" && !document.querySelector("dialog[open]"))
    return document.getElementById("stop")?.click();
  else return;
  event.preventDefault();
});

for (const name of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
  document.addEventListener(name, (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", name === "dragover");
    if (name === "drop") void upload(event.dataTransfer.files);
  });
}

document.addEventListener("paste", (event) => {
  // A spreadsheet's cells come as a picture too.
  if (
    location.pathname !== "/" ||
    !event.clipboardData?.files.length ||
    event.clipboardData.types.includes("text/plain")
  )
    return;
  event.preventDefault();
  void upload(event.clipboardData.files);
});

document.addEventListener("visibilitychange", follow);
window.addEventListener("pagehide", keepDraft);
restoreDraft();
announce(labelled(document));
markWords();
if (!location.hash) document.getElementById("scroll")?.scrollTo(0, 1e9);
follow();
