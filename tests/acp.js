// `hestia acp`, as the protocol's official SDK sees it.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { Readable, Writable } from "node:stream";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import * as acp from "@agentclientprotocol/sdk";
import { Hestia } from "../web/tests/harness.js";

async function inEditor(hestia, model, permit, body) {
  const [child, updates] = [hestia.spawn("acp", "--model", model, "--approvals", "interactive"), []];
  try {
    await acp
      .client({ name: "editor" })
      .onRequest("session/request_permission", ({ params }) => ({
        outcome: { outcome: "selected", optionId: permit(params) },
      }))
      .onNotification("session/update", ({ params }) => void updates.push(params.update))
      .connectWith(acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)), async (agent) => {
        assert.equal((await agent.request("initialize", { protocolVersion: acp.PROTOCOL_VERSION })).protocolVersion, 1);
        await body(agent, updates, { cwd: `${hestia.root}/work`, mcpServers: [] });
      });
  } finally {
    child.stdin.end();
  }
  assert.equal(child.exitCode ?? (await once(child, "exit"))[0], 0);
}

const words = (text) => ({ type: "text", text });
const said = (updates, kind) =>
  updates.flatMap((one) => (one.sessionUpdate === kind ? [one.content.text] : [])).join("");

test("an edit is asked about with its diff, and the session is loaded again", async (context) => {
  const hestia = await new Hestia().prepare();
  context.after(() => hestia.end());
  const [edit, asked] = [["edit_file", { path: "list.txt", old: "milk", new: "oats" }], []];
  const permit = ({ toolCall }) => (asked.push(toolCall.content[0]) === 1 ? "reject_once" : "allow_once");
  let sessionId;
  await inEditor(hestia, "@lab", permit, async (agent, updates, place) => {
    ({ sessionId } = await agent.request("session/new", place));
    const link = { type: "resource_link", name: "list.txt", uri: `file://${hestia.root}/work/list.txt` };
    for (const [answer, list] of [
      ["Left.", "milk\n"],
      ["Changed.", "oats\n"],
    ]) {
      hestia.script.push(edit, answer);
      assert.deepEqual(await agent.request("session/prompt", { sessionId, prompt: [words("change"), link] }), {
        stopReason: "end_turn",
      });
      assert.equal(readFileSync(`${hestia.root}/work/list.txt`, "utf8"), list);
    }
    assert.deepEqual([asked[1].type, asked[1].oldText, asked[1].newText], ["diff", "milk\n", "oats\n"]);
    assert.deepEqual(
      // A new call with no status is pending.
      updates.flatMap((one) => one.status ?? (one.sessionUpdate === "tool_call" ? "pending" : [])),
      ["pending", "in_progress", "failed", "pending", "in_progress", "completed"],
    );
    const image = { type: "image", mimeType: "image/png", data: "" };
    await assert.rejects(agent.request("session/prompt", { sessionId, prompt: [image] }), { code: -32602 });
    await assert.rejects(agent.request("session/set_mode", { sessionId, modeId: "any" }), { code: -32602 });
    await assert.rejects(agent.request("session/tea", { sessionId }), { code: -32601 });
  });
  await inEditor(hestia, "@lab", permit, async (agent, updates, place) => {
    await agent.request("session/load", { ...place, sessionId });
    assert.equal(said(updates, "user_message_chunk"), "change @list.txtchange @list.txt");
    assert.match(said(updates, "agent_message_chunk"), /^Left\..*Changed\.$/s);
  });
});

test("plan mode holds until it is left, an edit comes with its diff, and a question with its choices", async (context) => {
  const hestia = await new Hestia().prepare();
  context.after(() => hestia.end());
  const choose = ({ options }) => (options.find(({ name }) => name === "oats") ?? options[0]).optionId;
  await inEditor(hestia, "@lab", choose, async (agent, updates, place) => {
    const { sessionId, modes } = await agent.request("session/new", place);
    const edit = ["edit_file", { path: "list.txt", old: "milk", new: "oats" }];
    const listAfter = async (text, ...script) => {
      hestia.script.push(...script);
      await agent.request("session/prompt", { sessionId, prompt: [words(text)] });
      return readFileSync(`${hestia.root}/work/list.txt`, "utf8");
    };
    assert.equal(modes.currentModeId, "act");
    await agent.request("session/set_mode", { sessionId, modeId: "plan" });
    const question = ["clarify", { question: "For what?", choices: ["rice", "oats"] }];
    assert.equal(await listAfter("replace the milk", question, edit, "1. Edit it."), "milk\n");
    assert.match(JSON.parse(hestia.requests[1]).messages.at(-1).content, /oats/);
    assert.equal(await listAfter("/accept", edit, "Done."), "oats\n");
    assert.equal(updates.findLast((one) => one.currentModeId).currentModeId, "act");
    assert.match(updates.findLast((one) => one.status === "completed").content[1].content.text, /-milk\n\+oats/);
  });
});

test("the editor's MCP server is used", async (context) => {
  const hestia = await new Hestia().prepare();
  context.after(() => hestia.end());
  await inEditor(
    hestia,
    "@lab",
    () => "allow_once",
    async (agent, updates, place) => {
      const mcpServers = [
        { name: "own", command: "python3", args: [fileURLToPath(new URL("mcp_server.py", import.meta.url))], env: [] },
      ];
      const { sessionId } = await agent.request("session/new", { ...place, mcpServers });
      hestia.script.push(["mcp_own_shout", { text: "kiln" }], "Done.");
      await agent.request("session/prompt", { sessionId, prompt: [words("use mcp_own_shout")] });
      assert.match(said(updates, "agent_thought_chunk"), /Sending the conversation to @lab/);
      const { availableCommands } = updates.find((one) => one.sessionUpdate === "available_commands_update");
      assert.ok(availableCommands.some(({ name }) => name === "retry"));
      hestia.script.push("Again.");
      await agent.request("session/prompt", { sessionId, prompt: [words("/retry")] });
      assert.match(said(updates, "agent_message_chunk"), /Again\.$/);
      assert.match(updates.find((one) => one.status === "completed").content[0].content.text, /KILN/);
    },
  );
});

test("an editor that shows notices gets them as such", async (context) => {
  const hestia = await new Hestia().prepare();
  context.after(() => hestia.end());
  await inEditor(hestia, "@lab", null, async (agent, updates, place) => {
    const clientCapabilities = { session: { notices: {} } };
    await agent.request("initialize", { protocolVersion: acp.PROTOCOL_VERSION, clientCapabilities });
    const { sessionId } = await agent.request("session/new", place);
    hestia.script.push("Hello.");
    await agent.request("session/prompt", { sessionId, prompt: [words("hi")] });
    assert.match(updates.find((one) => one.sessionUpdate === "notice").title, /Sending the conversation/);
  });
});

test("the real model streams, and is cancelled", async (context) => {
  const hestia = await new Hestia().prepare("[tools]\ntoolsets = []");
  context.after(() => hestia.end());
  await inEditor(hestia, "smollm2-135m", null, async (agent, updates, place) => {
    const { sessionId } = await agent.request("session/new", place);
    const ending = agent.request("session/prompt", {
      sessionId,
      prompt: [words("Write a very long story about a lighthouse, in ten chapters.")],
    });
    while (!said(updates, "agent_message_chunk")) await new Promise((resolve) => setTimeout(resolve, 10));
    await agent.notify("session/cancel", { sessionId });
    assert.deepEqual(await ending, { stopReason: "cancelled" });
  });
});
