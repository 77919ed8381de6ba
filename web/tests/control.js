// Staying in charge from the dashboard alone.
import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { listen } from "./harness.js";
import { browser, inPage } from "./page.js";

const write = (path) => ["write_file", { path, content: "oats\n" }];

inPage("a turn is steered, and queued messages are answered in order", {}, async (visit) => {
  const { hestia, page, say, press, sees } = visit;
  await say("begin", ["clarify", { question: "Which one?", choices: ["red", "blue"] }], "Rouge.", "One.", "Two.");
  await page.getByRole("heading", { name: "Which one?" }).waitFor();
  for (const text of ["first", "in French", "second"]) {
    await page.locator("#text").fill(text);
    await (text === "in French" ? page.keyboard.press("Enter") : press("Send after it"));
    await page.locator(".waiting", { hasText: text }).waitFor();
  }
  await press("red");
  await sees("Two.");
  await page.locator("#stop").waitFor({ state: "detached" });
  const said = await page.locator(".said p, .prose p").allInnerTexts();
  assert.deepEqual(said, ["begin", "in French", "Rouge.", "first", "One.", "second", "Two."]);
  assert.match(hestia.requests[1], /in French/);
});

inPage("a plan is accepted, and its edit is a diff", {}, async (visit) => {
  const { hestia, page, say, press, sees } = visit;
  await page.getByRole("checkbox", { name: "Plan" }).check();
  await say("make a list", write("new.txt"), "1. Write it.");
  await sees("Write it.");
  assert.ok(!existsSync(`${hestia.root}/work/new.txt`));
  hestia.script.push(write("new.txt"), "Written.");
  await press("Accept the plan");
  await sees("Written.");
  await page.locator(".change .added", { hasText: "oats" }).waitFor();
  await say("/diff");
  await page.locator("#sheet .added", { hasText: "oats" }).waitFor();
});

inPage("commands stay on the page", { noisy: true }, async ({ hestia, page, say, sees }) => {
  await say("make a list", write("new.txt"), "Written.");
  await sees("Written.");
  const requests = hestia.requests.length;
  for (const [command, shown] of [
    ["/undo", /Removed.*new\.txt/],
    ["/help", "/retry"],
    ["/nwe", "no such command"],
  ]) {
    await say(command);
    await page.locator("#toast", { hasText: shown }).waitFor();
  }
  await say("/new");
  await sees("What shall we work on?");
  await say("!echo from-$((6 * 7))");
  await sees("from-42");
  assert.equal(hestia.requests.length, requests);
});

inPage("a chat is renamed, and edited in a branch", {}, async (visit) => {
  const { hestia, page, say, press, sees } = visit;
  await say("the kiln is hot", "So it is.");
  await press("Rename");
  await page.getByRole("textbox", { name: "Title" }).fill("Firing");
  await press("Save");
  await page.getByRole("heading", { name: "Firing" }).waitFor();
  hestia.script.push("Light it.");
  await press("Edit");
  await page.getByRole("textbox", { name: "Edit" }).fill("the oven is cold");
  await press("Send in a branch");
  await sees("Light it.");
  assert.doesNotMatch(hestia.requests[1], /kiln/);
});

inPage("a search finds only what was said, opens at it, and keeps its list and the draft", {}, async (visit) => {
  const { hestia, page, say, press, sees } = visit;
  await say("the kiln is hot", "So it is.");
  await sees("So it is.");
  await page.locator("#text").fill("half a thought");
  for (const [query, shown] of [
    ["furnace", "Nothing matches"],
    ["kiln", /\d{4}-\d\d-\d\d.*kiln/],
  ]) {
    await page.getByRole("searchbox").fill(query);
    await page.keyboard.press("Enter");
    await page.locator(".entries", { hasText: shown }).waitFor();
  }
  await page.locator(".entries a").click();
  await sees("So it is.");
  await page.waitForFunction(() => CSS.highlights.get("found")?.size);
  assert.equal(await page.getByRole("searchbox").inputValue(), "kiln");
  assert.equal(await page.locator("#text").inputValue(), "half a thought");
  hestia.script.push("Go on.");
  await press("Send");
  await sees("Go on.");
});

inPage("a job is added and edited on its page, and its reminder reaches the inbox", {}, async (visit) => {
  const { page, press, sees, go } = visit;
  await go("/operations?tab=schedules");
  await press("Add a job");
  await page.getByRole("textbox", { name: "What" }).fill("取出培养皿");
  await page.getByRole("textbox", { name: "When" }).fill("30 7 * * 1");
  await press("Save");
  await sees(/07:30.*Monday/);
  const job = page.locator("article", { hasText: "取出培养皿" });
  await job.getByRole("button", { name: "Pause" }).click();
  await press("Resume");
  await job.getByRole("button", { name: "Edit" }).click();
  await page.getByRole("textbox", { name: "When" }).fill("in 2s");
  await press("Save");
  await page.waitForFunction(() => document.title.startsWith("(1)"));
  await page.locator("#bell").click();
  await sees("取出培养皿");
  await press("Mark all as read");
  await page.locator("#bell .count").waitFor({ state: "detached" });
  assert.equal(await page.evaluate(() => document.activeElement.id), "main");
});

inPage("a held job's result is delivered once it is allowed", { settings: "model = '@lab'" }, async (visit) => {
  const { hestia, page, press, sees, go } = visit;
  hestia.script.push(["terminal", { command: "rm list.txt" }], "All tidy.");
  const { id } = hestia.run("cron", "add", "--schedule", "every 1h", "tidy up");
  await once(hestia.spawn("cron", "run", id), "exit");
  for (const path of ["/operations?tab=schedules", `/?session=${hestia.run("session", "list")[0].id}`, "/inbox"]) {
    await go(path);
    assert.doesNotMatch(await page.locator("#main").textContent(), /hestia approvals/);
  }
  await press("Allow");
  await sees("All tidy.");
  await page.locator("#stop").waitFor({ state: "detached" });
  await go("/inbox");
  await sees("All tidy.");
  assert.equal(hestia.run("cron", "history", id)[0].status, "ok");
});

inPage("the end of a background command wakes its chat", {}, async ({ hestia, page, say, sees }) => {
  await say(
    "train",
    ["terminal", { command: "sleep 4; echo loss-$((3 + 4))", background: true }],
    "Started.",
    "It is 7.",
  );
  await page.locator("#process-1").waitFor();
  await sees("It is 7.");
  assert.match(hestia.requests[2], /loss-7/);
});

inPage("a picture that a command makes is shown, and the chat stays at its end", {}, async (visit) => {
  const { hestia, page, say, sees } = visit;
  hestia.write("work/drawing", readFileSync(new URL("../../docs/dashboard.png", import.meta.url)));
  await say("draw", ["terminal", { command: "cp drawing plot.png" }], ["terminal", { command: "sleep 1" }], "Drawn.");
  await sees("Drawn.");
  assert.ok(await page.getByRole("img", { name: "plot.png" }).evaluate((image) => image.naturalHeight > 400));
  await page.locator("#stop").waitFor({ state: "detached" });
  assert.ok(await page.locator("#scroll").evaluate((own) => own.scrollHeight - own.scrollTop - own.clientHeight < 60));
});

inPage("a broken skill is rolled back", {}, async (visit) => {
  const { hestia, page, press, go } = visit;
  hestia.write("work/total.yaml", "description: Add up\nsteps:\n  - {tool: calculate, input: {expression: '1 + 1'}}\n");
  hestia.run("skill", "add", "total.yaml");
  hestia.run("skill", "run", "total");
  hestia.write("home/skills/total/skill.yaml", "steps: [");
  await go("/skills");
  await press("Roll back to version 1");
  await page.getByRole("link", { name: "total" }).waitFor();
});

inPage("a folder's documents are listed", {}, async ({ hestia, page, sees, go }) => {
  hestia.write("work/papers/glaze.txt", "The glaze is blue.");
  hestia.run("library", "add", "papers");
  await go("/library");
  await page.getByRole("link", { name: /papers$/ }).click();
  await sees("glaze.txt");
});

inPage("a file that is not there is not attached", {}, async ({ page, say, sees }) => {
  await say("read @nope.txt", "There is none.");
  await sees("There is none.");
  assert.equal(await page.locator(".said .files").count(), 0);
  await sees("Not attached");
});

inPage("a fresh link works from another site", {}, async ({ hestia }) => {
  const { url } = hestia.run("dashboard", "--no-open");
  const site = await listen((_, out) =>
    out.writeHead(200, { "content-type": "text/html" }).end(`<a href="${url}">Go</a>`),
  );
  const other = await browser.newPage();
  await other.goto(site.replace("127.0.0.1", "localhost"));
  await other.getByRole("link").click();
  await other.getByText("What shall we work on?").waitFor();
  await other.close();
});

inPage("a failed pull is in the log, and an error is in Chinese", { noisy: true }, async (visit) => {
  const { hestia, page, sees, go } = visit;
  await go("/models");
  await page.locator("#pull input").fill("nobody/nothing");
  await page.keyboard.press("Enter");
  await page.locator(".chore .failed").waitFor();
  assert.doesNotMatch(await page.locator(".chore").innerText(), /`hestia | --/);
  await go("/operations?tab=logs");
  await sees("Pulling nobody/nothing");
  await page.context().addCookies([{ name: "hestia-lang", value: "zh", url: hestia.url }]);
  await go("/");
  await page.locator("#send").click();
  await page.getByText("请先写点内容").waitFor();
});
