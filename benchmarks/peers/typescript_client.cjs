// Does what load.py does. Arguments: NPM_PREFIX (legacy | auto)
const [prefix, mode] = process.argv.slice(2);
const load = require("node:module").createRequire(require("node:path").resolve(prefix, "index.js"));
const { Client, StreamableHTTPClientTransport } = load("@modelcontextprotocol/client");
const { StdioClientTransport } = load("@modelcontextprotocol/client/stdio");

const query = require("./query.json");
const client = new Client({ name: "bench", version: "1" }, { versionNegotiation: { mode } });
const lines = require("node:readline").createInterface(process.stdin)[Symbol.asyncIterator]();
const hear = async () => JSON.parse((await lines.next()).value ?? "{}");
const say = (reply) => console.log(JSON.stringify(reply));
const now = () => performance.now() / 1000;
const call = (message) => client.callTool({ name: "echo", arguments: { message } });

async function echoOnce(message) {
  const { text } = (await call(message)).content[0];
  if (text !== message) throw new Error(`not an echo: ${text.slice(0, 200)}`);
}

async function searchOnce() {
  const { structuredContent } = await client.callTool({ name: "search", arguments: { query } });
  if (structuredContent.hits.length !== query.page.size) throw new Error("not all hits have come");
}

async function repeat(job, callers, seconds) {
  const [latencies, began] = [[], now()];
  async function keepCalling() {
    do {
      const before = now();
      await job();
      latencies.push(now() - before);
    } while (now() - began < seconds);
  }
  await Promise.all(Array.from({ length: callers }, keepCalling));
  return { seconds: now() - began, latencies };
}

const jobs = {
  async check() {
    const good = await call("hello");
    const bad = await call(1).catch(() => ({ isError: true }));
    return { validates: bad.isError === true, structured: good.structuredContent !== undefined };
  },

  echo({ callers, size, seconds }) {
    const message = "x".repeat(size);
    return repeat(() => echoOnce(message), callers, seconds);
  },

  search: ({ callers, seconds }) => repeat(searchOnce, callers, seconds),
};

async function main() {
  say({});
  const { url, command } = await hear();
  await client.connect(
    url
      ? new StreamableHTTPClientTransport(new URL(url))
      : new StdioClientTransport({ command: command[0], args: command.slice(1) }),
  );
  await client.listTools();
  await echoOnce("hello");
  say({ revision: client.getNegotiatedProtocolVersion() });
  for (let job; (job = await hear()).job; ) say(await jobs[job.job](job));
  await client.close();
}

main();
