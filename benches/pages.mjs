// How much longer each page takes to load with 120,000 messages and 500 skills than with a tenth of that.
import { Hestia, PAGES, launch } from "../web/tests/harness.js";

const ROUNDS = 9;
const WORDS = "kiln plate buffer sample freezer draft budget grant rotor lens seed valve".split(" ");

/** @param {number} scale */
async function filled(scale) {
  const hestia = await new Hestia().prepare();
  // With no embedder, the import takes seconds. No page reads the vectors.
  hestia.env.HESTIA_MODELS = `${hestia.root}/none`;
  /** @type {(session: number, length: number) => string} */
  const line = (session, length) => {
    const messages = Array.from({ length }, (_, at) => ({
      role: at % 2 ? "assistant" : "user",
      content: `The **${WORDS[at % 12]}** of run ${session} was checked against the ${WORDS[(at + session) % 12]}, step ${at}.`,
    }));
    return JSON.stringify({
      title: `Run ${session}`,
      started_at: new Date(Date.now() - session * 6e5).toISOString(),
      messages,
    });
  };
  const sessions = [line(0, 2000 * scale), ...Array.from({ length: 500 * scale }, (_, at) => line(at + 1, 20))];
  hestia.write("sessions.jsonl", sessions.join("\n"));
  const [longest] = hestia.run("session", "import", "../sessions.jsonl").sessions;
  for (let at = 0; at < 50 * scale; at++) {
    hestia.write(
      `skills/sum${at}/skill.yaml`,
      `description: Add ${at} to a number\ninput_schema: {n: integer}\nsteps:\n  - {tool: calculate, input: {expression: '{{ input.n }} + ${at}'}}\n`,
    );
  }
  hestia.run("skill", "add", "../skills");
  const page = await browser.newPage();
  await page.goto(await hestia.start());
  return { hestia, page, paths: [...PAGES, `/?session=${longest}`] };
}

const browser = await launch();
const homes = [await filled(1), await filled(10)];
let worst = 0;
for (const [at, name] of [...PAGES, "the longest session"].entries()) {
  /** @type {number[][]} */
  const times = [[], []];
  for (let round = 0; round < ROUNDS; round++) {
    for (const [which, { hestia, page, paths }] of homes.entries()) {
      await page.goto(hestia.url + paths[at]);
      times[which]?.push(
        await page.evaluate(() => performance.getEntriesByType("navigation")[0]?.toJSON().loadEventStart),
      );
      await page.goto("about:blank");
    }
  }
  const [small = NaN, large = NaN] = times.map((all) => all.sort((a, b) => a - b)[ROUNDS >> 1]);
  worst = Math.max(worst, large / small);
  console.log(`${name}: ${small.toFixed(0)} and ${large.toFixed(0)} ms, ${(large / small).toFixed(2)} times`);
}
await Promise.all([browser.close(), ...homes.map(({ hestia }) => hestia.end())]);
console.log(`At worst ${worst.toFixed(2)} times.`);
process.exitCode = worst <= 2 ? 0 : 1;
