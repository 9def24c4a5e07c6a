// A front end on the official client, which checks every event and their order.
import { HttpAgent } from "@ag-ui/client";

const [url, token] = process.argv.slice(2);
const agent = new HttpAgent({ url, headers: { Authorization: `Bearer ${token}` } });
const replies = { input_required: { answer: "The old one" }, tool_call: { approved: true } };
const asked = [];

for (const content of ["Close my account", "Thanks"]) {
  agent.addMessage({ id: content, role: "user", content });
  let resume;
  do {
    let interrupts = [];
    const onRunFinishedEvent = ({ event }) => void (interrupts = event.outcome?.interrupts ?? []);
    await agent.runAgent({ resume }, { onRunFinishedEvent });
    asked.push(...interrupts.map(({ message }) => message));
    resume = interrupts.map(({ id, reason }) => ({ interruptId: id, status: "resolved", payload: replies[reason] }));
  } while (resume.length);
}
console.log(JSON.stringify({ asked, messages: agent.messages }));
