-- Makes wrk call the echo tool on 2026-07-28, check every reply, and end with a line of JSON.
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.headers["Accept"] = "application/json, text/event-stream"
wrk.headers["MCP-Protocol-Version"] = "2026-07-28"
wrk.headers["Mcp-Method"] = "tools/call"
wrk.headers["Mcp-Name"] = "echo"
wrk.body = [[{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo",]]
  .. [["arguments":{"message":"xxxxxxxxxxxxxxxx"},"_meta":{]]
  .. [["io.modelcontextprotocol/protocolVersion":"2026-07-28",]]
  .. [["io.modelcontextprotocol/clientInfo":{"name":"wrk","version":"1"},]]
  .. [["io.modelcontextprotocol/clientCapabilities":{}}}}]]

local threads = {}
wrong = 0

function setup(thread)
  table.insert(threads, thread)
end

function response(status, _, body)
  if status ~= 200 or not body:find('"text":"xxxxxxxxxxxxxxxx"', 1, true) then
    wrong = wrong + 1
  end
end

function done(summary, latency)
  local total = 0
  for _, thread in ipairs(threads) do
    total = total + thread:get("wrong")
  end
  print(string.format(
    '{"calls": %d, "wrong": %d, "seconds": %f, "p50": %f, "p99": %f}',
    summary.requests, total, summary.duration / 1e6,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000))
end
