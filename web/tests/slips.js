// A slip costs nothing, and a phone, a keyboard or Chinese is enough.
import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { FIREFOX } from "./harness.js";
import { inPage } from "./page.js";

const HOLDING = { settings: "model = '@lab'" };

async function hold(hestia, name) {
  hestia.write(`work/${name}`, "keep me\n");
  hestia.script.push(["terminal", { command: `rm ${name}` }]);
  const asking = hestia.spawn("ask", `remove ${name}`);
  asking.stdin.end();
  await once(asking, "exit");
}

/** Slowly enough for the page to have changed under the second click. */
async function doubleClick(page, button) {
  const { x, y, width, height } = await button.boundingBox();
  await button.click();
  await page.waitForTimeout(300);
  const again = (point) =>
    document
      .elementFromPoint(...point)
      .dispatchEvent(new MouseEvent("click", { detail: 2, bubbles: true, cancelable: true }));
  // Firefox's driver counts no clicks.
  if (FIREFOX) await page.evaluate(again, [x + width / 2, y + height / 2]);
  else await page.mouse.down({ clickCount: 2 }).then(() => page.mouse.up({ clickCount: 2 }));
  await page.waitForTimeout(300);
}

inPage("a double click on Deny denies one action", HOLDING, async ({ hestia, page, go }) => {
  for (const name of ["a.txt", "b.txt"]) await hold(hestia, name);
  await go("/operations");
  await doubleClick(page, page.getByRole("button", { name: "Deny" }).first());
  await go("/operations");
  assert.equal(hestia.run("approvals", "list").length, 1);
});

inPage("a double click on Send does not stop the answer", {}, async ({ hestia, page, sees }) => {
  hestia.script.push(["terminal", { command: "sleep 2" }], "Rested.");
  await page.locator("#text").fill("take a nap");
  await doubleClick(page, page.getByRole("button", { name: "Send", exact: true }));
  await sees("Rested.");
  assert.equal(await page.getByText("Write something first").count(), 0);
});

inPage("a double click on Pause pauses", {}, async ({ hestia, page, go }) => {
  const { id } = hestia.run("cron", "add", "--schedule", "every 1h", "tidy up");
  await go("/operations?tab=schedules");
  await doubleClick(page, page.locator(`#job-${id}`).getByRole("button", { name: "Pause" }));
  await go("/operations?tab=schedules");
  assert.ok(hestia.run("cron", "list").at(-1).paused);
});

inPage("a draft outlasts a reload", {}, async ({ page }) => {
  await page.locator("#text").fill("half a thought");
  await page.reload();
  assert.equal(await page.locator("#text").inputValue(), "half a thought");
});

inPage("a reply that breaks off keeps its text", {}, async ({ page, say, sees }) => {
  await say("tell me", "The glaze needs…");
  await page.locator(".fault").waitFor();
  await page.reload();
  await sees("The glaze needs…");
});

inPage("the focus stays in the page after an action", HOLDING, async ({ hestia, page, go }) => {
  await hold(hestia, "a.txt");
  await go("/operations");
  await page.getByRole("button", { name: "Deny" }).press("Enter");
  await page.getByText("No action is held").waitFor();
  assert.equal(await page.evaluate(() => document.activeElement.id), "main");
});

inPage("a phone shows labels, a row's buttons and progress", { noisy: true }, async ({ page, go }) => {
  await page.setViewportSize({ width: 360, height: 700 });
  await go("/models");
  const isInView = async (part) => {
    const { x, y, width, height } = await part.boundingBox();
    return width > 4 && x >= 0 && x + width <= 360 && y >= 0 && y + height <= 700;
  };
  for (const label of await page.locator("#rail nav a span").all()) assert.ok(await isInView(label));
  const pull = page.locator("td").getByRole("button", { name: "Pull" }).last();
  const { x, width } = await pull.boundingBox();
  assert.ok(x + width <= 360);
  await pull.click();
  await page.locator(".chore .failed").waitFor();
  assert.ok(await isInView(page.locator(".chore")));
});

inPage("errors, notices, approvals and schedules are in Chinese", { noisy: true }, async (visit) => {
  const { hestia, page, press, sees, go } = visit;
  await page.context().addCookies([{ name: "hestia-lang", value: "zh", url: hestia.url }]);
  hestia.run("cron", "add", "--schedule", "30 7 * * 1", "浇水");
  await go("/operations?tab=schedules");
  await sees(/07:30.*周一/);
  await go("/library");
  await page.locator("#add [name=path]").fill("nowhere");
  await page.keyboard.press("Enter");
  await sees("没有这个文件或文件夹");
  await go("/");
  hestia.script.push(["terminal", { command: "rm list.txt" }], "好的。");
  await page.locator("#text").fill("删掉清单");
  await page.keyboard.press("Enter");
  await sees("正在把对话发给 @lab");
  await sees("它会删除 list.txt。");
  await press("拒绝");
  await sees("好的。");
  assert.ok(existsSync(`${hestia.root}/work/list.txt`));
});
