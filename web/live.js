// Keeping the page up to date. The server renders it, and only what differs is changed here.
import { announce } from "./news.js";

/** The server beats every five seconds. */
const SILENCE = 15_000;
/** How often a hidden page looks for news. */
const GLANCE = 20_000;
/** Attributes that the user has set, and the server knows nothing of. */
const OWN = ["open", "hidden", "data-state"];

/** @param {string} id */
export function part(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`The page has no #${id}.`);
  return found;
}

/**
 * Gives each cell its column's heading, which a narrow screen shows beside it.
 * @param {Document} page
 */
export function labelled(page) {
  for (const cell of page.querySelectorAll("td")) {
    const heading = cell.closest("table")?.tHead?.rows[0]?.cells[cell.cellIndex];
    if (heading && !heading.children.length && !cell.closest(".prose")) cell.dataset.label = heading.textContent;
  }
  return page;
}

/** @param {string} html */
const parse = (html) => labelled(new DOMParser().parseFromString(html, "text/html"));

const pass = () => localStorage.getItem("pass") ?? "none";

/**
 * @param {string} address
 * @param {RequestInit} [options]
 */
export const request = (address, options) => fetch(address, { ...options, headers: { "hestia-pass": pass() } });

/** @param {string} address */
export const load = async (address) => parse(await (await request(address)).text());

/**
 * @typedef {{ name: string, key: string, thumbnail: string | null }} Attached
 * @typedef {{ go?: string, notice?: string, values?: Record<string, string>, error?: { message?: string },
 *   attached?: Attached, draft?: string, press?: string, text?: string, sound?: string }} Answer
 */

let fading = 0;

/** @param {string | undefined} text */
export function toast(text) {
  part("toast").textContent = text ?? "";
  clearTimeout(fading);
  fading = window.setTimeout(() => (part("toast").textContent = ""), 4000 + 60 * (text?.length ?? 0));
}

/**
 * @param {string} address
 * @param {BodyInit} body
 * @returns {Promise<Answer>}
 */
export function send(address, body) {
  return request(address, { method: "POST", body })
    .then((response) => response.json())
    .catch(() => ({ error: { message: document.body.dataset.lost } }));
}

/** @param {Node} node */
const idOf = (node) => (node instanceof Element ? (node.getAttribute("id") ?? "") : "");

/**
 * No node is moved, so the focus, a selection and what is being typed stay as they are.
 * @param {Node} old
 * @param {Node} fresh
 */
function patch(old, fresh) {
  // A script looks after such an element.
  if (old.isEqualNode(fresh) || (old instanceof HTMLElement && "own" in old.dataset)) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (OWN.includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const left = [...old.childNodes];
  for (const child of [...fresh.childNodes]) {
    const at = left.findIndex((node) =>
      idOf(child) ? idOf(node) === idOf(child) : idOf(node) || node.nodeName === child.nodeName,
    );
    const match = left[at];
    if (match?.nodeName === child.nodeName && idOf(match) === idOf(child)) {
      left.splice(0, at + 1).forEach((node) => node !== match && node.remove());
      patch(match, child);
    } else {
      old.insertBefore(child, left[0] ?? null);
    }
  }
  left.forEach((node) => node.remove());
}

/** @type {(scroll: Element, added?: number) => boolean} */
const isAtEnd = (scroll, added = 0) => scroll.scrollHeight - added - scroll.scrollTop - scroll.clientHeight < 60;

/**
 * A chat that was at its end stays there.
 * @param {Document} page
 * @param {string} id
 */
function show(page, id) {
  const [old, fresh, scroll] = [
    document.getElementById(id),
    page.getElementById(id),
    document.getElementById("scroll"),
  ];
  const wasAtEnd = scroll && isAtEnd(scroll);
  const focused = document.activeElement;
  if (old && fresh) patch(old, fresh);
  if (!focused?.isConnected) (document.getElementById("text") ?? part("main")).focus({ preventScroll: true });
  if (wasAtEnd) scroll.scrollTop = scroll.scrollHeight;
}

// A picture takes its height only once it has loaded.
document.addEventListener(
  "load",
  ({ target }) => {
    const scroll = document.getElementById("scroll");
    if (target instanceof HTMLImageElement && scroll?.contains(target) && isAtEnd(scroll, target.height))
      scroll.scrollTop = scroll.scrollHeight;
  },
  { capture: true },
);

/** Marks the words of a search in the message that it has opened. */
export function markWords() {
  const query = new URL(location.href).searchParams;
  const message = document.getElementById(`m${query.get("at")}`);
  if (!message) return;
  const [walker, marked] = [document.createTreeWalker(message, NodeFilter.SHOW_TEXT), new Highlight()];
  for (let node = walker.nextNode(); node; node = walker.nextNode()) {
    for (const word of query.get("q")?.toLowerCase().match(/\S+/g) ?? []) {
      const startOffset = node.nodeValue?.toLowerCase().indexOf(word) ?? -1;
      const ends = { startContainer: node, endContainer: node, startOffset, endOffset: startOffset + word.length };
      if (startOffset >= 0) marked.add(new StaticRange(ends));
    }
  }
  CSS.highlights.set("found", marked);
}

let isLoading = false;
let isStale = false;

/** One request at a time, and one more if there has been news meanwhile. */
export async function refresh() {
  isStale = true;
  while (isStale && !isLoading) {
    [isStale, isLoading] = [false, true];
    const address = location.href;
    const page = await load(address).catch(() => null);
    isLoading = false;
    if (page && !page.getElementById("app")) location.reload();
    else if (page && address === location.href) {
      show(page, "app");
      announce(page);
      markWords();
    }
  }
}

/** @type {EventSource | undefined} */
let events;
let watchdog = 0;

/** A page that is hidden lets its connection go, since a browser has only six. */
export function follow() {
  events?.close();
  clearTimeout(watchdog);
  if (document.hidden) {
    watchdog = window.setTimeout(() => void refresh().then(follow), GLANCE);
    return;
  }
  /** @param {boolean} isLost */
  const stand = (isLost) => {
    document.body.classList.toggle("lost", isLost);
    clearTimeout(watchdog);
    watchdog = window.setTimeout(isLost ? follow : () => stand(true), isLost ? 1500 : SILENCE);
  };
  const source = new EventSource(
    `/events?pass=${pass()}&session=${encodeURIComponent(new URL(location.href).searchParams.get("session") ?? "")}`,
  );
  source.addEventListener("change", () => {
    stand(false);
    void refresh();
  });
  source.addEventListener("turn", (event) => show(parse(JSON.parse(event.data)), "turn"));
  source.addEventListener("error", () => {
    source.close();
    stand(true);
    // The server may be there, and no longer know this browser.
    void refresh();
  });
  events = source;
}
