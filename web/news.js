// Telling the user of what has reached the inbox, wherever they are.

/** @type {number | undefined} */
let known;

/** @param {Document} page The latest from the server */
export function announce(page) {
  const { news, latest } = page.getElementById("app")?.dataset ?? {};
  const [count, permission] = [Number(news), globalThis.Notification?.permission];
  document.title = page.title;
  if (known !== undefined && count > known && permission === "granted") {
    const open = () => location.assign("/inbox");
    new Notification("Hestia", { body: latest, tag: "inbox" }).addEventListener("click", open);
  }
  known = count;
  document.getElementById("notify")?.toggleAttribute("hidden", permission !== "default");
}

export const askToNotify = () => void Notification.requestPermission().then(() => announce(document));
