import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { PAGES, listen } from "./harness.js";
import { assertAccessible, drop, inPage } from "./page.js";

inPage(
  "an approval shows its diff and outlasts a reload; undo and retry work",
  { settings: "[approvals]\nmode = 'interactive'" },
  async ({ hestia, page, say, press, sees }) => {
    const [edit, list] = [
      ["edit_file", { path: "list.txt", old: "milk", new: "oats" }],
      () => readFileSync(`${hestia.root}/work/list.txt`, "utf8"),
    ];
    await say("change the list", edit, "Left alone.");
    await press("Deny");
    await sees("Left alone.");
    await say("do change it", edit, "|Was|Is|\n|-|-|\n|milk|`oats`|");
    await page.locator(".diff .added", { hasText: "oats" }).waitFor();
    await page.reload();
    await assertAccessible(page);
    assert.equal(list(), "milk\n");
    await press("Allow");
    await page.getByRole("cell", { name: "oats" }).waitFor();
    assert.equal(list(), "oats\n");
    await page.locator(".call summary").last().click();
    await page.locator(".call[open]", { hasText: '"new": "oats"' }).waitFor();
    const asked = page.waitForEvent("dialog");
    await press("Undo");
    assert.match((await asked).message(), /Will restore list\.txt/);
    await page.getByText("Restored list.txt").waitFor();
    assert.equal(list(), "milk\n");
    hestia.script.push("Second thoughts.");
    await press("Retry");
    await sees("Second thoughts.");
    assert.equal(await page.getByRole("cell").count(), 0);
  },
);

inPage(
  "a dropped file is cited, the citation opens its passage, and no text is run",
  {},
  async ({ page, say, sees, go }) => {
    const markup = '<img src="http://127.0.0.1:9/a.png" onerror=alert(1)>';
    await drop(
      page,
      "<img src=x onerror=alert(1)>.md",
      `# Kiln\n\nLoad it by noon. The kiln is fired at 1240 degrees. Let it cool. \`${markup}\``,
    );
    await say("How hot is the kiln fired?", "The kiln is fired at 1240 degrees.");
    await page.locator(".citation").click();
    assert.match(await page.locator("#sheet mark").innerText(), /1240 degrees/);
    assert.match(await page.locator("#sheet").innerText(), /Load it by noon/);
    await assertAccessible(page);
    await page.keyboard.press("Escape");
    await say(markup, `${markup} <script>alert(1)</script> ![cat](http://127.0.0.1:9/b.png) The end.`);
    await sees("The end.");
    assert.equal(await page.locator("#messages :is(img, script)").count(), 0);
    await go("/library");
    await drop(page, "broken.pdf", "%PDF-1.4 and no more");
    await go("/library?tab=failures");
    await page.getByRole("row", { name: "broken.pdf" }).waitFor();
    await go("/library?q=kiln");
    await sees("1240 degrees");
  },
);

inPage(
  "a memory names its message, and is edited, pinned and forgotten",
  { settings: "[memory]\nuser_char_limit = 100" },
  async ({ hestia, page, say, press, sees, go }) => {
    const note = ["memory", { action: "add", content: "My dog is called Biscuit." }];
    await say("Remember that my dog is called Biscuit.", note, "Noted.");
    await sees("Noted.");
    await go("/memory");
    assert.match(await page.locator(".entry .source").innerText(), /Remember that my dog/);
    await press("Edit");
    await page.locator(".entry textarea").fill("My dog is called Waffle.");
    hestia.run("memory", "add", "The lab closes at six.");
    await sees("The lab closes at six.");
    await press("Save");
    const entry = page.locator(".entry", { has: page.locator(".text", { hasText: "Waffle" }) });
    await entry.getByRole("button", { name: "Pin" }).click();
    await entry.getByText("pinned").waitFor();
    for (const note of [
      "My bicycle is a green tandem with a wicker basket.",
      "My office is on the ninth floor of the east wing.",
    ])
      hestia.run("memory", "add", "--target", "user", note);
    assert.deepEqual(hestia.run("memory", "show").user, [
      "My dog is called Waffle.",
      "My office is on the ninth floor of the east wing.",
    ]);
    await go("/growth");
    await page.locator("del", { hasText: "Biscuit" }).waitFor();
    await go("/memory");
    const asked = page.waitForEvent("dialog");
    await entry.getByRole("button", { name: "Forget" }).click();
    assert.match((await asked).message(), /message: Remember that my dog is called Biscuit/);
    await entry.waitFor({ state: "detached" });
    assert.doesNotMatch(
      JSON.stringify([hestia.run("honcho", "list", "--all"), hestia.run("memory", "search", "dog")]),
      /Biscuit|Waffle/,
    );
  },
);

inPage(
  "a skill is found by the palette, shows its versions and is rolled back",
  {},
  async ({ hestia, page, press, sees }) => {
    for (const sum of ["1 + 1", "2 + 2"]) {
      hestia.write(
        "work/total.yaml",
        `description: Add up\nsteps:\n  - {tool: calculate, input: {expression: '${sum}'}}\n`,
      );
      hestia.run("skill", "add", "total.yaml");
    }
    assert.equal(hestia.run("skill", "run", "total").output, "4");
    await page.keyboard.press("Control+k");
    await page.keyboard.type("total");
    await page.locator("#found a", { hasText: /^total$/ }).waitFor();
    await assertAccessible(page);
    await page.keyboard.press("ArrowDown");
    await page.keyboard.press("Enter");
    await page.locator(".diff .added", { hasText: "2 + 2" }).waitFor();
    await press("Roll back to this");
    await sees("back to version 1");
    assert.equal(hestia.run("skill", "run", "total").output, "2");
    await press("Archive");
    await press("Accept");
    await page.locator("h1 .badge", { hasText: "active" }).waitFor();
  },
);

inPage(
  "a link works once, and another origin can neither read nor act",
  { noisy: true },
  async ({ hestia, page, link, go }) => {
    for (const address of [link, hestia.url, `${hestia.url}/events`, `${hestia.url}/memory`])
      assert.equal((await fetch(address)).status, 401);
    const bearing = await fetch(hestia.url, {
      headers: { authorization: `Bearer ${hestia.run("serve", "token").token}` },
    });
    assert.match(bearing.headers.get("content-security-policy"), /default-src 'none'/);
    assert.equal(await page.evaluate(() => fetch("/v1/models").then(({ status }) => status + document.cookie)), "401");
    assert.deepEqual(await page.context().cookies(), []);
    const other = await page.context().newPage();
    await other.goto(
      await listen((_, response) => response.writeHead(200, { "content-type": "text/html" }).end("<p>Elsewhere")),
    );
    const attempt = async (url) => {
      await fetch(`${url}/do/memory/add`, {
        method: "POST",
        mode: "no-cors",
        credentials: "include",
        body: '{"text": "planted"}',
      }).catch(() => {});
      return fetch(`${url}/memory`, { credentials: "include" }).then(
        (answer) => answer.text(),
        () => "refused",
      );
    };
    assert.equal(await other.evaluate(attempt, hestia.url), "refused");
    assert.deepEqual(hestia.run("memory", "show"), { memory: [], user: [] });
    hestia.run("serve", "token", "--new");
    await go("/");
    await page.getByText("This browser needs a new link").waitFor();
  },
);

inPage(
  "a lost connection is shown, loses no draft, and comes back",
  { noisy: true },
  async ({ hestia, page, say, sees }) => {
    await hestia.kill();
    await page.locator("#lost").waitFor();
    await say("Are you there?", "Back again.");
    await page.getByText("cannot be reached").waitFor();
    await hestia.start();
    await page.locator("#connected").waitFor();
    await page.keyboard.press("Enter");
    await sees("Back again.");
  },
);

inPage(
  "every page is accessible and fits, in both themes and languages",
  { settings: "model = '@lab'" },
  async ({ hestia, page, press, sees, go }) => {
    hestia.script.push(["terminal", { command: "rm list.txt" }], "Removed:\n```sh\nrm list.txt\n```");
    hestia.run("cron", "add", "--schedule", "every 1h", "tidy up");
    assert.equal((await once(hestia.spawn("cron", "run", hestia.run("cron", "list").at(-1).id), "exit"))[0], 3);
    hestia.run("memory", "add", "The lab closes at six.");
    const session = `/?session=${hestia.run("session", "list")[0].id}`;
    for (const [theme, lang, width] of [
      ["light", "en", 1280],
      ["light", "en", 360],
      ["dark", "zh", 1280],
      ["dark", "zh", 360],
    ]) {
      await page
        .context()
        .addCookies(
          Object.entries({ theme, lang }).map(([name, value]) => ({ name: `hestia-${name}`, value, url: hestia.url })),
        );
      await page.setViewportSize({ width, height: 800 });
      for (const path of [...PAGES, session]) {
        assert.equal((await go(path)).status(), 200, path);
        await assertAccessible(page);
        const isAside = (own) => own.scrollWidth > own.clientWidth + 1;
        for (const part of await page.locator("#main, #rail, #rail nav, .table, .tabs, .top").all())
          assert.ok(!(await part.evaluate(isAside)), `${path} is too wide`);
        if (process.env.SCREENSHOTS)
          await page.screenshot({
            path: `${process.env.SCREENSHOTS}/${theme}-${width}-${path.replace(/\W/g, "-")}.png`,
          });
      }
    }
    await page.getByRole("button", { name: "切换语言" }).click();
    await press("Allow");
    await sees("Removed:");
    assert.ok(!existsSync(`${hestia.root}/work/list.txt`));
  },
);

inPage(
  "the real model streams, is stopped, and is counted",
  { model: "smollm2-135m", settings: "[tools]\ntoolsets = []" },
  async ({ hestia, page, say, sees, go }) => {
    await say("Write a very long story about a lighthouse, in ten chapters.");
    await page.locator("#turn .prose p").first().waitFor();
    await page.keyboard.press("Escape");
    await page.locator("#fill", { hasText: "cached" }).waitFor();
    assert.match(await page.locator(".answer").last().innerText(), /stopped/i);
    await go("/usage");
    await page.getByRole("cell", { name: "smollm2-135m" }).first().waitFor();
    assert.ok(hestia.run("hud").server.context_tokens > 20);
    await go("/models");
    await sees("in use");
    await assertAccessible(page);
  },
);

inPage("a revision replaces its upload, and an update fetches pages and drops what is gone", {}, async (visit) => {
  const { hestia, page, go, press, sees } = visit;
  let berth = "north";
  const address = await listen((_, response) => response.end(`The boat is at the ${berth} berth.`));
  writeFileSync(`${hestia.root}/work/gone.txt`, "The boat is painted green.");
  await once(hestia.spawn("library", "add", address, "gone.txt"), "exit");
  await go("/library");
  await drop(page, "fees.md", "The boat costs 43 a week.");
  await page.locator(".chore").getByRole("button").click();
  await drop(page, "fees.md", "The boat costs 39 a week.");
  await sees("replaces the earlier upload");
  berth = "south";
  rmSync(`${hestia.root}/work/gone.txt`);
  await press("Update");
  await sees("1 removed");
  const texts = hestia.run("library", "search", "boat").map(({ text }) => text);
  assert.deepEqual(texts.sort(), ["The boat costs 39 a week.", "The boat is at the south berth."]);
});

inPage("a pasted image and a dropped document belong to the next message", {}, async ({ hestia, page, say, sees }) => {
  await page.locator("#text").evaluate(async (box) => {
    const canvas = new OffscreenCanvas(60, 40);
    canvas.getContext("2d").fillRect(0, 0, 30, 40);
    const clipboardData = new DataTransfer();
    clipboardData.items.add(new File([await canvas.convertToBlob()], "shot.png"));
    box.dispatchEvent(Object.assign(new Event("paste", { bubbles: true }), { clipboardData }));
  });
  await page.locator("#attached img").waitFor();
  await drop(page, "fees.md", "The boat costs 43 a week.");
  await say("Summarise this document", "It is about a boat.");
  await sees("It is about a boat.");
  await page.getByRole("img", { name: "shot.png" }).waitFor();
  assert.match(hestia.requests[0], /data:image\/png;base64,.*fees\.md.*costs 43/);
  assert.equal(await page.locator("#attached *").count(), 0);
});

inPage("a message is dictated, and its answer is read aloud", {}, async ({ hestia, page, press, sees }) => {
  hestia.env.HESTIA_OFFLINE = "0";
  hestia.run("model", "pull", "whisper-base");
  const microphone = `${hestia.root}/said.wav`;
  const { seconds } = hestia.run(
    "say",
    "Well, please tell me about the weather in the mountains.",
    "--out",
    microphone,
  );
  await page.evaluate(
    (sound) => {
      navigator.mediaDevices.getUserMedia = async () => {
        const audio = new AudioContext();
        const buffer = await audio.decodeAudioData(Uint8Array.from(atob(sound), (byte) => byte.charCodeAt(0)).buffer);
        const [source, end] = [new AudioBufferSourceNode(audio, { buffer }), audio.createMediaStreamDestination()];
        source.connect(end);
        source.start(0.5);
        return end.stream;
      };
    },
    readFileSync(microphone, "base64"),
  );
  await press("Dictate");
  await page.locator("#dictate[aria-pressed=true]").waitFor();
  await page.waitForTimeout(1000 * seconds + 2000);
  await press("Dictate");
  await page.waitForFunction(() => /in the mountains/i.test(document.getElementById("text").value));
  hestia.script.push("It is snowing there, and the road is closed.");
  await page.keyboard.press("Enter");
  await sees("It is snowing");
  await press("Read aloud");
  await page.locator(".speak[data-state=playing]").waitFor();
});
