-- Takes a host's turn and keeps the others off for `hold_s`, or says how long to wait for it.
local function until_time(name)
  redis.call('ZREMRANGEBYSCORE', key(name), '-inf', now)
  return tonumber(redis.call('ZSCORE', key(name), call.host)) or now
end

local wait_s = math.max(until_time('turns'), until_time('rests')) - now
if wait_s <= 0 or call.holding then
  redis.call('ZADD', key('turns'), now + call.hold_s, call.host)
  wait_s = 0
end
return reply({wait_s = wait_s})
