// Starts a run, puts each call that waits to the person at the keyboard, and prints what happened.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, Connection, WorkflowExecutionAlreadyStartedError, type WorkflowHandle } from "@temporalio/client";

// The fields that are used here. docs/reference/python.md lists them all.
type Pending = { call_id: string; kind: string; tool: string; arguments: object; digest: string };
type Call = { tool: string; arguments: object; outcome: string };
type Result = { answer: string; writes?: Call[]; failed_writes?: Call[] };
type DecisionReply = { state: string; reason: string };

const keyboard = createInterface({ input: process.stdin });
const lines = keyboard[Symbol.asyncIterator]();

async function start(client: Client, ticket: string, message: string): Promise<WorkflowHandle> {
  try {
    await client.workflow.start("AgentRun", {
      taskQueue: "shop", // the agent's name
      workflowId: ticket,
      workflowIdReusePolicy: "REJECT_DUPLICATE", // one ticket is one run, also after it has ended
      args: [{ message, user: "li" }],
    });
  } catch (error) {
    if (!(error instanceof WorkflowExecutionAlreadyStartedError)) throw error;
  }
  return client.workflow.getHandle(ticket);
}

async function decide(run: WorkflowHandle, call: Pending): Promise<void> {
  console.log(`Approve ${call.tool} ${JSON.stringify(call.arguments)}? [y/n]`);
  const line = await lines.next();
  if (line.done) throw new Error("There was no answer, so the call still waits.");
  const verdict = line.value.trim().toLowerCase() === "y" ? "approve" : "reject";
  // Surecall takes `by` and `roles` on trust: a real service fills them in from its own login.
  const decision = { call_id: call.call_id, digest: call.digest, verdict, by: "wang", roles: ["finance"] };
  const reply = await run.executeUpdate<DecisionReply, [object]>("submit_decision", { args: [decision] });
  console.log(`The decision is ${reply.state}. ${reply.reason}`.trim());
}

async function main(ticket: string, message: string): Promise<void> {
  const connection = await Connection.connect({ address: process.env.TEMPORAL_ADDRESS ?? "127.0.0.1:7233" });
  const run = await start(new Client({ connection }), ticket, message);
  while ((await run.describe()).status.name === "RUNNING") {
    const { pending } = await run.query<{ pending: Pending[] }>("status");
    const call = pending.find(({ kind }) => kind === "approval");
    await (call ? decide(run, call) : sleep(200));
  }
  const { answer, writes = [], failed_writes = [] }: Result = await run.result();
  console.log(answer);
  // The answer is the model's. These lists are the record of what was really done.
  for (const call of [...writes, ...failed_writes]) {
    console.log(`${call.tool} ${JSON.stringify(call.arguments)}: ${call.outcome}`);
  }
  keyboard.close();
  await connection.close();
}

await main(process.argv[2], process.argv[3]);
