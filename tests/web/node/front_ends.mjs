// Front ends on the official client, which checks every event and their order.
// Each line of input is one run of one front end, and each line of output is what that front end then has.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const agents = new Map();

async function run({ order, name, url, headers, threadId, messages, state, parameters, breakOffAt }) {
  if (!agents.has(name)) agents.set(name, new HttpAgent({ url, headers, threadId }));
  const agent = agents.get(name);
  agent.setMessages(messages);
  agent.setState(state);
  const events = [];
  const onEvent = ({ event }) => {
    events.push(event);
    if (event.type === breakOffAt) agent.abortRun();
  };
  const error = await agent.runAgent(parameters, { onEvent }).then(() => null, String);
  console.log(JSON.stringify({ order, events, error, messages: agent.messages, state: agent.state }));
}

for await (const line of createInterface({ input: process.stdin })) run(JSON.parse(line));
