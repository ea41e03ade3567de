// As embedded.py, for srt as a library. Arguments: its entry module and its settings.
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const { SandboxManager } = await import(process.argv[2]);
await SandboxManager.initialize(JSON.parse(readFileSync(process.argv[3], "utf8")));
for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line).join(" ");
  const began = performance.now();
  const done = spawnSync(await SandboxManager.wrapWithSandbox(command), { shell: true, encoding: "utf8" });
  const seconds = (performance.now() - began) / 1000;
  SandboxManager.cleanupAfterCommand();
  console.log(JSON.stringify({ seconds, status: done.status, output: done.stdout + done.stderr }));
}
await SandboxManager.reset();
