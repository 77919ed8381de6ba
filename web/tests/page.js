// A test in a page of its own, and what such tests share.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import axe from "axe-core";
import { Hestia, launch } from "./harness.js";

export const browser = await launch();
after(() => browser.close());

/** Runs a test in a page of its own, and fails it if a request leaves the server or the console has anything. */
export function inPage(name, { settings, model, noisy, setUp }, body) {
  test(name, async (context) => {
    const [hestia, page, strays] = [
      await new Hestia().prepare(settings),
      await (await browser.newContext()).newPage(),
      [],
    ];
    context.after(() =>
      page
        .context()
        .close()
        .then(() => hestia.end()),
    );
    await setUp?.(hestia);
    if (model) hestia.run("model", "info", model);
    const link = await hestia.start(model);
    page.setDefaultTimeout(model ? 180_000 : 30_000);
    page.on("request", (request) => request.url().startsWith(hestia.url) || strays.push(request.url()));
    page.on("console", (message) => noisy || strays.push(message.text()));
    page.on("pageerror", (error) => strays.push(error));
    page.on("dialog", (dialog) => (dialog.type() === "confirm" ? dialog.accept() : strays.push(dialog.message())));
    await page.goto(link);
    const say = async (text, ...script) => {
      hestia.script.push(...script);
      await page.locator("#stop").waitFor({ state: "detached" });
      await page.getByRole("textbox", { name: "Write to Hestia" }).fill(text);
      await page.keyboard.press("Enter");
    };
    const press = (name) => page.getByRole("button", { name, exact: true }).click();
    const sees = (text) => page.locator("#main").getByText(text).first().waitFor();
    await body({ hestia, page, link, say, press, sees, go: (path) => page.goto(hestia.url + path) });
    assert.deepEqual(strays, []);
  });
}

export async function drop(page, name, text) {
  const fill = ([name, text]) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([text], name));
    return transfer;
  };
  await page.dispatchEvent("#main", "drop", { dataTransfer: await page.evaluateHandle(fill, [name, text]) });
  await page.locator(".chore", { hasText: name }).getByRole("button", { name: "Dismiss" }).waitFor();
}

export async function assertAccessible(page) {
  await page.evaluate(axe.source);
  const { violations } = await page.evaluate(() => globalThis.axe.run());
  const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
  assert.deepEqual(
    serious.flatMap(({ id, nodes }) => nodes.map((node) => `${page.url()} ${id}: ${node.html} ${node.failureSummary}`)),
    [],
  );
}
