// Drives the server with AG-UI's own client, which checks every event and their order.
import assert from "node:assert/strict";
import { HttpAgent, type AgentSubscriber, type Tool } from "@ag-ui/client";

const agent = new HttpAgent({ url: process.argv[2], headers: { Authorization: "Bearer ann" } });
const say = (content: string) => agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
const last = () => agent.messages.at(-1)?.content;
const roles = () => agent.messages.map((m) => m.role).join(" ");
console.warn = (...words: unknown[]) => assert.fail(`the client warns: ${words.join(" ")}`);

// An approval is an interrupt, and is resumed with edited arguments.
say("write to bo");
await agent.runAgent();
const [approval] = agent.pendingInterrupts;
assert.equal(approval.reason, "tool_call");
assert.match(approval.message ?? "", /mail.*bo/);
await agent.runAgent({ resume: [{ interruptId: approval.id, status: "resolved", payload: { approved: true, editedArgs: { to: "cy" } } }] });
assert.equal(roles(), "user reasoning assistant tool assistant");
assert.match(String(agent.messages[3].content), /sent to cy$/);
assert.equal(last(), "It is sent.");

// A question is one too.
say("ask me");
await agent.runAgent();
const [question] = agent.pendingInterrupts;
assert.deepEqual(question.responseSchema?.properties.answer.enum, ["red", "blue"]);
await agent.runAgent({ resume: [{ interruptId: question.id, status: "resolved", payload: { answer: "blue" } }] });
assert.equal(last(), "Blue it is.");

// A front-end tool ends the run, and its result starts the next, even if the page has since dropped the tool.
const tools: Tool[] = [{ name: "paint", description: "Paints the page.", parameters: { type: "object", properties: { colour: { type: "string" } } } }];
let waiting: string[] = [];
say("paint it");
await agent.runAgent({ tools, context: [{ description: "page", value: "settings" }] }, {
  onRunFinishedEvent: ({ event }) => {
    waiting = (event.outcome?.type === "success" && event.outcome.pendingToolCallIds) || [];
  },
});
assert.equal(waiting.length, 1);
agent.addMessage({ id: "result", role: "tool", toolCallId: waiting[0], content: "painted by the page" });
await agent.runAgent();
assert.equal(last(), "Painted.");

// The text of an attempt that was cut off is taken back.
const before = roles();
let snapshots = 0;
say("once more");
await agent.runAgent({}, { onMessagesSnapshotEvent: () => void snapshots++ });
assert.equal(snapshots, 1);
assert.equal(roles(), `${before} user assistant`);
assert.equal(last(), "Whole.");
assert.equal(agent.messages.filter((m) => m.role === "tool").length, 3);

// Sub-agents have messages of their own, and one that waits for approval goes on in the next run.
const names = new Map<string, string>();
let lives: string[] = [];
const watcher: AgentSubscriber = {
  onEvent: ({ event }) => {
    const { type, subagentRunId: id, name, outcome } = event as { type: string; subagentRunId?: string; name?: string; outcome?: { type: string } };
    if (type === "MESSAGES_SNAPSHOT") snapshots++;
    if (!id || !type.startsWith("SUBAGENT_")) return;
    if (name) names.set(id, name);
    lives.push(`${names.get(id)} ${outcome?.type ?? type.slice(9).toLowerCase()}`);
  },
};
const words = (name: string) => agent.messages.filter((m) => names.get(m.subagentRunId ?? "") === name && m.content).map((m) => m.content);
say("delegate");
await agent.runAgent({}, watcher);
assert.deepEqual(lives.sort(), ["clerk started", "clerk suspended", "flaky finished", "flaky started", "leaf finished", "leaf started", "mute error", "mute started"]);
assert.deepEqual([words("flaky"), words("leaf")], [["Deep.", "Steady."], ["Deep."]]);
assert.equal(snapshots, 2);
lives = [];
await agent.runAgent({ resume: [{ interruptId: agent.pendingInterrupts[0].id, status: "resolved", payload: true }] }, watcher);
assert.deepEqual(lives, ["clerk started", "clerk finished"]);
assert.deepEqual(words("clerk"), ["sent to bo", "heard sent to bo"]);
assert.equal(last(), "All done.");
console.log("accepted");
