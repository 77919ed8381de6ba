// The real server in a throwaway home, a provider that follows a script, and a browser.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { chromium, firefox } from "playwright-core";

const PROGRAM = process.env.HESTIA_BIN ?? fileURLToPath(new URL("../../target/release/hestia", import.meta.url));

export const PAGES = [
  "/",
  ...["memory", "memory?tab=profiles", "memory?tab=hindsight", "skills", "skills?name=csv_profile", "growth"],
  ...["library", "library?tab=failures", "models", "models?tab=bench", "usage", "operations", "inbox"],
  ...["audit", "schedules", "platforms", "logs"].map((tab) => `operations?tab=${tab}`),
].map((path) => path.replace(/^\/?/, "/"));

/** The path of a Firefox, which then stands in for Chromium. */
export const FIREFOX = process.env.FIREFOX;

export const launch = () =>
  FIREFOX
    ? firefox.launch({ channel: "moz-firefox", executablePath: FIREFOX })
    : chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });

/** @param {import("node:http").RequestListener} answer */
export async function listen(answer) {
  const server = createServer(answer).listen(0, "127.0.0.1").unref();
  await once(server, "listening");
  return `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
}

export class Hestia {
  root = mkdtempSync(join(tmpdir(), "hestia-"));
  /** @type {NodeJS.ProcessEnv} */
  env = { ...process.env, HESTIA_HOME: join(this.root, "home"), HESTIA_OFFLINE: "1" };
  /** @type {(string | [string, object])[]} What the provider does next: a text, or a tool's name and arguments. A text that ends in "…" breaks off. */
  script = [];
  /** @type {string[]} What it has been sent. */
  requests = [];
  url = "";

  async prepare(settings = "") {
    const provider = await listen((request, response) => {
      const act = this.script.shift() ?? "Nothing is scripted.";
      const call = {
        index: 0,
        id: `call_${this.script.length}`,
        function: { name: act[0], arguments: JSON.stringify(act[1]) },
      };
      const [delta, finish_reason] =
        typeof act === "string"
          ? [{ content: act }, act.endsWith("…") ? null : "stop"]
          : [{ tool_calls: [call] }, "tool_calls"];
      const chunk = {
        choices: [{ index: 0, delta, finish_reason }],
        usage: { prompt_tokens: 900, completion_tokens: 40 },
      };
      let body = "";
      request
        .on("data", (part) => (body += part))
        .on("end", () => this.requests.push(body))
        .on("end", () =>
          response.writeHead(200, { "content-type": "text/event-stream" }).end(`data: ${JSON.stringify(chunk)}\n\n`),
        );
    });
    const lab = `[providers.lab]\nbase_url = "${provider}/v1"\nmodel = "big"\ninput_price = 2\noutput_price = 10\nvision = true`;
    this.write("home/config.toml", `${settings}\n${lab}\n[network]\nallowed_hosts = ["127.0.0.1"]`);
    this.write("work/list.txt", "milk\n");
    return this;
  }

  /** @type {(path: string, text: string) => void} */
  write = (path, text) => {
    mkdirSync(dirname(join(this.root, path)), { recursive: true });
    writeFileSync(join(this.root, path), text);
  };

  /** @param {string[]} words */
  run(...words) {
    const output = execFileSync(PROGRAM, ["--json", ...words], {
      cwd: join(this.root, "work"),
      env: this.env,
      stdio: "pipe",
      maxBuffer: 1e9,
    });
    return JSON.parse(String(output));
  }

  /** @param {string[]} words */
  spawn(...words) {
    return spawn(PROGRAM, words, { cwd: join(this.root, "work"), env: this.env, stdio: ["pipe", "pipe", "ignore"] });
  }

  /** Gives the link. It keeps its port when it is started again. */
  async start(model = "@lab") {
    this.process = this.spawn("dashboard", "--json", "--model", model, "--port", this.url.split(":")[2] ?? "0");
    let text = "";
    for await (const part of this.process.stdout.setEncoding("utf8")) if ((text += part).endsWith("}\n")) break;
    const { url, error } = JSON.parse(text);
    if (error) throw new Error(error);
    this.url = new URL(url).origin;
    return String(url);
  }

  async kill() {
    if (this.process?.kill("SIGKILL")) await once(this.process, "exit");
  }

  async end() {
    await this.kill();
    rmSync(this.root, { recursive: true });
  }
}
