#!lua
-- Takes a host's turn and keeps the others off for `hold_s`, or says how long to wait for it.
local function until_time(name)
  return tonumber(redis.call('ZSCORE', key(name), call.host)) or now
end

local wait_s = math.max(until_time('turns'), until_time('rests')) - now
if wait_s <= 0 or call.holding then
  write('ZREMRANGEBYSCORE', 'rests', '-inf', text(now))
  write('ZREMRANGEBYSCORE', 'turns', '-inf', text(now))
  write('ZADD', 'turns', text(now + call.hold_s), call.host)
  wait_s = 0
end
return finish({wait_s = wait_s})
