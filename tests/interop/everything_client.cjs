// The official client prints all that server-everything lists, and a few of its results.
// Usage: node everything_client.cjs NPM_PREFIX MODE (URL | COMMAND ARG...)
const [prefix, mode, first, ...rest] = process.argv.slice(2);
const load = require("node:module").createRequire(require("node:path").resolve(prefix, "index.js"));
const { Client, StreamableHTTPClientTransport } = load("@modelcontextprotocol/client");
const { StdioClientTransport } = load("@modelcontextprotocol/client/stdio");

const client = new Client(
  { name: "typescript", version: "1" },
  { capabilities: { elicitation: {}, sampling: {}, roots: {} }, versionNegotiation: { mode } },
);
client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "Ada" } }));
client.setRequestHandler("roots/list", () => ({ roots: [{ uri: "file:///work" }] }));
client.setRequestHandler("sampling/createMessage", () => ({
  role: "assistant",
  model: "m",
  content: { type: "text", text: "hello" },
}));

async function tour({ calls, prompt, uri }) {
  await client.connect(
    rest.length
      ? new StdioClientTransport({ command: first, args: rest, stderr: "ignore" })
      : new StreamableHTTPClientTransport(new URL(first)),
  );
  const seen = {
    revision: client.getNegotiatedProtocolVersion(),
    server: client.getServerVersion(),
    instructions: client.getInstructions(),
    tools: (await client.listTools()).tools,
    prompts: (await client.listPrompts()).prompts,
    resources: (await client.listResources()).resources,
    templates: (await client.listResourceTemplates()).resourceTemplates,
    prompt: (await client.getPrompt(prompt)).messages,
    read: (await client.readResource({ uri })).contents,
  };
  for (const [name, args] of Object.entries(calls)) {
    const { content, structuredContent, isError } = await client.callTool({ name, arguments: args });
    seen[name] = { content, structuredContent, isError };
  }
  return seen;
}

tour(JSON.parse(process.env.TOUR))
  .then((seen) => console.log(JSON.stringify(seen)))
  .finally(() => client.close());
