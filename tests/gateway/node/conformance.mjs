// Runs the conformance suite on Node 20 too. It imports `fs.globSync`, of Node 22, for a command that is not used here.
import fs from "node:fs";
import { register } from "node:module";

const asModule = (source) => `data:text/javascript,${encodeURIComponent(source)}`;
if (!fs.globSync) {
  const patched = asModule(`export * from "node:fs"; export { default } from "node:fs"; export let globSync;`);
  register(asModule(`export const resolve = (name, context, next) => next(name === "fs" ? "${patched}" : name, context);`));
}
await import("./node_modules/@modelcontextprotocol/conformance/dist/index.js");
