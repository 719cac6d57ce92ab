-- Sends requests to each host in turn, and counts the answers that are not the app's.
-- Arguments: the method, the body's length, and the hosts. It needs --threads 1.
-- It connects to $ADDRESS, so the URL's host is only the name in a TLS handshake.

local requests, turn, expected, loader = {}, 0
wrong = 0

local resolve = wrk.resolve
function wrk.resolve(_, port)
  resolve(os.getenv("ADDRESS"), port)
end

function setup(thread)
  loader = thread
end

function init(args)
  local method, length = args[1], tonumber(args[2])
  local body = length > 0 and string.rep("x", length) or nil
  for i = 3, #args do
    requests[#requests + 1] = wrk.format(method, wrk.path, {Host = args[i]}, body)
  end
  expected = '"body_length":' .. length .. "}"
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function response(status, _, body)
  if status ~= 200 or not body:find(expected, 1, true) then
    wrong = wrong + 1
  end
end

function done(summary)
  local e = summary.errors
  local failed = loader:get("wrong") + e.connect + e.read + e.write + e.timeout
  io.write(string.format("tally %d %d %d\n", summary.requests, failed, summary.duration))
end
