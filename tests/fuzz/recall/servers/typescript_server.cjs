// An ordinary server with sessions on the TypeScript SDK 1.x: typescript_server.cjs PORT
const { randomUUID } = require("node:crypto");
const { createServer } = require("node:http");
const { setTimeout } = require("node:timers/promises");
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");
const { z } = require("zod");

const sessions = new Map();
const reply = (text) => ({ content: [{ type: "text", text }] });

async function newSession() {
  const server = new McpServer({ name: "ordinary", version: "1" });
  server.registerTool("echo", { inputSchema: { text: z.string() } }, ({ text }) => reply(text));
  server.registerTool("wait", { inputSchema: { seconds: z.number() } }, ({ seconds }, { signal }) =>
    setTimeout(seconds * 1000, reply("done"), { signal }),
  );
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
  });
  transport.onclose = () => sessions.delete(transport.sessionId);
  await server.connect(transport);
  return transport;
}

createServer(async (request, response) => {
  const id = request.headers["mcp-session-id"];
  if (id && !sessions.has(id)) return response.writeHead(404).end();
  await (sessions.get(id) ?? (await newSession())).handleRequest(request, response);
}).listen(Number(process.argv[2]), "127.0.0.1");
