// Drives every route of the fake with E2B's own client, with the settings that Rein sends.
import assert from "node:assert/strict";
import { CommandExitError, Sandbox, SandboxNotFoundError } from "e2b";

const made: Sandbox = await Sandbox.create("base", {
  timeoutMs: 300_000,
  metadata: { "rein.session": "js" },
  allowInternetAccess: false,
  network: { allowPublicTraffic: false },
  lifecycle: { onTimeout: "pause" },
});
const id: string = made.sandboxId;
await made.files.write("/tmp/bytes", new Uint8Array([0, 255, 10]).buffer);
await made.setTimeout(600_000);
assert.equal(await made.pause(), true);
assert.equal(await made.pause(), false);
const { state, metadata } = await Sandbox.getInfo(id);
assert.deepEqual([state, metadata], ["paused", { "rein.session": "js" }]);

const again: Sandbox = await Sandbox.connect(id, { timeoutMs: 300_000 });
const { exitCode, stdout, stderr } = await again.commands.run("base64 /tmp/bytes; echo é >&2");
assert.deepEqual([exitCode, stdout, stderr], [0, "Welcome\nAP8K\n", "é\n"]);
await assert.rejects(again.commands.run("exit 3"), (e: unknown) => e instanceof CommandExitError && e.exitCode === 3);
await again.kill();
await assert.rejects(Sandbox.connect(id), SandboxNotFoundError);
console.log("accepted");
