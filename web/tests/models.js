// Fetching, measuring, using and deleting models.
import assert from "node:assert/strict";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { listen } from "./harness.js";
import { inPage } from "./page.js";

/** A models folder of its own, with the small model, and a copy of it that llama.cpp cannot load. */
function ownModels(hestia) {
  const [{ path }, folder] = [hestia.run("model", "info", "smollm2-135m"), `${hestia.root}/models`];
  const weights = readFileSync(path);
  mkdirSync(`${folder}/smollm2-135m`, { recursive: true });
  writeFileSync(`${folder}/smollm2-135m/${basename(path)}`, weights);
  weights.write("blk.0.attn_z", weights.indexOf("blk.0.attn_q"));
  writeFileSync(`${folder}/broken.gguf`, weights);
  Object.assign(hestia.env, { HESTIA_MODELS: folder, HF_HOME: `${hestia.root}/hub` });
}

/** A hub on which every repository has one file of 2 GB, which comes slowly. */
async function slowHub(hestia) {
  const [oid, size] = ["a".repeat(40), 2e9];
  const HF_ENDPOINT = await listen(({ url, method }, response) => {
    const files = [{ type: "file", oid, size, path: "big-Q4_K_M.gguf" }];
    if (url.startsWith("/api/"))
      return response.end(JSON.stringify(url.includes("/tree/") ? files : { id: "lab/big", sha: oid }));
    response.writeHead(200, { "content-length": size, etag: `"${oid}"`, "x-repo-commit": oid });
    if (method === "HEAD") return response.end();
    const drip = setInterval(() => response.write(Buffer.alloc(100_000)), 100);
    response.on("close", () => clearInterval(drip));
  });
  Object.assign(hestia.env, { HF_ENDPOINT, HF_HOME: `${hestia.root}/hub`, HESTIA_MODELS: `${hestia.root}/models` });
}

inPage(
  "a pull shows its size and the time left, blocks no other, and is cancelled",
  { setUp: slowHub },
  async (visit) => {
    const { page, go } = visit;
    await go("/models");
    for (const name of ["lab/big", "lab/other"]) {
      await page.locator("#pull input").fill(name);
      await page.keyboard.press("Enter");
      await page
        .locator(".chore", { hasText: name })
        .getByText(/\/2(\.0)? GB.*left/)
        .waitFor();
    }
    const chore = page.locator(".chore", { hasText: "lab/big" });
    await chore.getByRole("button", { name: "Cancel" }).click();
    await chore.getByText("cancelled").waitFor();
    assert.equal(await page.locator(".chore .running").count(), 1);
  },
);

inPage(
  "a bench is cancelled, and one that measures nothing has failed",
  { setUp: ownModels },
  async ({ page, press, go }) => {
    await go("/models?tab=bench");
    await page.getByRole("combobox", { name: "Model" }).selectOption("smollm2-135m");
    await page.getByRole("textbox", { name: "Quantizations" }).fill("Q8_0");
    await press("Start");
    await page.locator(".chore .dim", { hasText: /\S/ }).waitFor();
    await press("Cancel");
    await page.locator(".chore").getByText("cancelled").waitFor();
    await page.getByRole("textbox", { name: "Quantizations" }).fill("Q4_0");
    await press("Start");
    await page.locator(".chore .failed").waitFor();
  },
);

inPage(
  "a model that cannot load is not taken",
  { setUp: ownModels, noisy: true },
  async ({ hestia, page, say, sees, go }) => {
    const settings = () => readFileSync(`${hestia.root}/home/config.toml`, "utf8");
    await go("/models");
    await page.getByRole("row", { name: "broken" }).getByRole("button", { name: "Use" }).click();
    await page.locator("#toast", { hasText: "broken" }).waitFor();
    assert.doesNotMatch(settings(), /broken/);
    await go("/");
    await say("are you there?", "Still here.");
    await sees("Still here.");
  },
);

inPage("a model is deleted", { setUp: ownModels }, async ({ hestia, page, go }) => {
  await go("/models");
  const row = page.getByRole("row", { name: "broken" });
  await row.getByRole("button", { name: "Delete" }).click();
  await row.waitFor({ state: "detached" });
  assert.ok(!existsSync(`${hestia.root}/models/broken.gguf`));
});
