// What the pages say is so.
import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { inPage } from "./page.js";

const WITH_JOBS = { settings: "model = '@lab'" };

async function runJob(hestia, ...script) {
  hestia.script.push(...script);
  const { id } = hestia.run("cron", "add", "--schedule", "every 1h", "tidy up");
  await once(hestia.spawn("cron", "run", id), "exit");
  return id;
}

function addSkill(hestia, name, sum) {
  hestia.write(
    `work/${name}.yaml`,
    `description: Add up\nsteps:\n  - {tool: calculate, input: {expression: '${sum}'}}\n`,
  );
  hestia.run("skill", "add", `${name}.yaml`);
}

inPage("a waiting job says so, and its action goes with it", WITH_JOBS, async ({ hestia, page, press, sees, go }) => {
  const job = page.locator(`#job-${await runJob(hestia, ["terminal", { command: "rm list.txt" }])}`);
  await go("/operations?tab=schedules");
  assert.doesNotMatch(await job.textContent(), /failed/);
  await job.locator("summary .badge", { hasText: "held" }).waitFor();
  await press("Remove");
  await job.waitFor({ state: "detached" });
  await go("/operations");
  await sees("No action is held");
  assert.ok(existsSync(`${hestia.root}/work/list.txt`));
});

inPage("a job that could not do its task has failed", WITH_JOBS, async ({ hestia, page, go }) => {
  const answer = "There is no such file. Run `hestia doctor` to see why.";
  const job = page.locator(`#job-${await runJob(hestia, ["read_file", { path: "nope.txt" }], answer)}`);
  await go("/operations?tab=schedules");
  await job.locator("summary .badge", { hasText: "failed" }).waitFor();
  assert.ok((await job.textContent()).includes(answer));
});

inPage("a waiting approval is marked and notified on another page", WITH_JOBS, async ({ hestia, page, go }) => {
  await page.addInitScript(() => {
    globalThis.Notification = class extends EventTarget {
      static permission = "granted";
      constructor(_, { body }) {
        super();
        globalThis.notified = body;
      }
    };
  });
  await go("/memory");
  await runJob(hestia, ["terminal", { command: "rm list.txt" }]);
  await page.locator("#bell .count").waitFor();
  await page.waitForFunction(() => globalThis.notified);
  assert.doesNotMatch(await page.evaluate(() => globalThis.notified), /hestia /);
});

inPage("a reply goes on being shown beside a search's results", {}, async ({ page, say, sees }) => {
  await say("take a nap", ["terminal", { command: "sleep 3" }], "Rested.");
  await page.locator("#stop").waitFor();
  await page.getByRole("searchbox").fill("nap");
  await page.keyboard.press("Enter");
  await page.waitForURL(/q=nap/);
  await sees("Rested.");
  await page.locator("#stop").waitFor({ state: "detached" });
});

inPage("a change to a skill's script has a diff", {}, async ({ hestia, page, go }) => {
  hestia.write("work/greet/SKILL.md", "---\nname: greet\ndescription: Greet somebody\n---\nRun hello.py.\n");
  for (const word of ["hello", "welcome"]) {
    hestia.write("work/greet/hello.py", `print("${word}")\n`);
    hestia.run("skill", "add", "greet");
  }
  await go("/skills?name=greet");
  await page.locator(".diff .added", { hasText: "welcome" }).waitFor();
});

inPage("a skill's test is on its own page alone", {}, async ({ hestia, page, press, go }) => {
  for (const name of ["one", "other"]) addSkill(hestia, name, "1 + 1");
  await go("/skills?name=one");
  await press("Replay");
  await page.locator(".chore").getByRole("button", { name: "Dismiss" }).waitFor();
  await go("/skills?name=other");
  assert.equal(await page.locator(".chore").count(), 0);
});

inPage("a rating does not outlive a rollback", {}, async ({ hestia, page, press, sees, go }) => {
  for (const sum of ["1 + 1", "2 + 2"]) addSkill(hestia, "total", sum);
  hestia.run("skill", "run", "total");
  await go("/skills?name=total");
  await press("1");
  await page.locator(".tile", { hasText: "/ 5" }).waitFor();
  await press("Roll back to this");
  await sees("back to version 1");
  assert.equal(await page.locator(".tile", { hasText: "/ 5" }).count(), 0);
});

inPage("a provider's failure is in the log", {}, async ({ page, say, sees, go }) => {
  await say("tell me", "The glaze needs…");
  await page.locator(".fault").waitFor();
  await go("/operations?tab=logs");
  await sees(/lab.*broke off/);
});

inPage("/forget asks, and erases the words", {}, async ({ hestia, page, say }) => {
  hestia.run("memory", "add", "The locker's code is 5150.");
  const asked = page.waitForEvent("dialog");
  await say("/forget 5150");
  assert.match((await asked).message(), /locker/);
  await page.locator("#toast", { hasText: "Erased from" }).waitFor();
  assert.doesNotMatch(JSON.stringify(hestia.run("memory", "show")), /5150/);
  assert.deepEqual(hestia.requests, []);
});

inPage("an undo that leaves a file names no command", {}, async ({ hestia, page, say, press, sees }) => {
  const writes = (path) => ["write_file", { path, content: "oats\n" }];
  await say("write two", writes("a.txt"), writes("b.txt"), "Written.");
  await sees("Written.");
  hestia.write("work/a.txt", "mine\n");
  await press("Undo");
  await page.locator("#toast", { hasText: "Left a.txt" }).waitFor();
  assert.doesNotMatch(await page.locator("#toast").innerText(), /hestia |--force/);
});
