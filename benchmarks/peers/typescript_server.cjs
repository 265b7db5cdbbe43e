// Arguments: NPM_PREFIX (stdio | http PORT)
const [prefix, transport, port] = process.argv.slice(2);
const load = require("node:module").createRequire(require("node:path").resolve(prefix, "index.js"));
const { McpServer, createMcpHandler } = load("@modelcontextprotocol/server");
const z = load("zod");

const echo = { description: "Return the message.", inputSchema: z.object({ message: z.string() }) };

// The same tool as in catalog.py.
const words = z.array(z.string());
const query = z.object({
  words,
  filters: z.array(z.object({ field: z.string(), values: words })),
  page: z.object({ offset: z.int(), size: z.int() }),
});
const hit = z.object({
  id: z.int(),
  title: z.string(),
  summary: z.string(),
  score: z.number(),
  tags: words,
  author: z.object({ name: z.string(), verified: z.boolean() }),
});
const searching = {
  description: "Return a page of hits.",
  inputSchema: z.object({ query }),
  outputSchema: z.object({ total: z.int(), hits: z.array(hit) }),
};

async function search({ query: { words, page } }) {
  const hits = Array.from({ length: page.size }, (_, place) => ({
    id: page.offset + place,
    title: `Document ${page.offset + place}`,
    summary: "A few words on what the document says, as a list shows them.",
    score: (page.offset + place) / 64,
    tags: words,
    author: { name: "Ada", verified: true },
  }));
  const structuredContent = { total: 1000, hits };
  return { content: [{ type: "text", text: JSON.stringify(structuredContent) }], structuredContent };
}

function build() {
  const server = new McpServer({ name: "echo", version: "1" });
  server.registerTool("echo", echo, async ({ message }) => ({
    content: [{ type: "text", text: message }],
  }));
  if (process.env.BENCH_EXTRA) server.registerTool("search", searching, search);
  return server;
}

if (transport === "stdio") {
  load("@modelcontextprotocol/server/stdio").serveStdio(build);
} else {
  const adapters = load("@modelcontextprotocol/node");
  const guards = [adapters.localhostHostValidation(), adapters.localhostOriginValidation()];
  const handle = adapters.toNodeHandler(createMcpHandler(build));
  require("node:http")
    .createServer((request, response) => {
      if (guards.every((allows) => allows(request, response))) handle(request, response);
    })
    .listen(Number(port), "127.0.0.1");
}
