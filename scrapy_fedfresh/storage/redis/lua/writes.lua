-- Redis does not undo a script that fails halfway. So a script only plans its writes, and reads
-- what was there before any of them. `finish` checks all that Redis could refuse, and then writes.
-- Redis itself refuses a script at its start if memory is full, and never later.
local KINDS = {
  HSET = 'hash', HDEL = 'hash', ZADD = 'zset', ZREMRANGEBYSCORE = 'zset', SADD = 'set',
  XADD = 'stream', XTRIM = 'stream', XDEL = 'stream', SETRANGE = 'string',
}
local writes, latest = {}, {}

-- Returns the command, to which more arguments may be added.
local function write(command, name, ...)
  local planned = {command, key(name), ...}
  writes[#writes + 1], latest[name] = planned, planned
  return planned
end

-- Sets a field of a hash, or deletes it if there is no value. A run of either is one command.
local function put(name, field, value)
  local command, planned = value and 'HSET' or 'HDEL', latest[name]
  if not planned or planned[1] ~= command or #planned >= MOST_ARGUMENTS then
    planned = write(command, name)
  end
  local length = #planned
  planned[length + 1], planned[length + 2] = field, value or nil
end

-- Adds an entry to a stream under a number, which must be higher than any that it has had.
local function append(name, number, ...)
  if redis.call('EXISTS', key(name)) == 1 then
    local info = redis.call('XINFO', 'STREAM', key(name))
    for i = 1, #info, 2 do
      if info[i] == 'last-generated-id' and tonumber(string.match(info[i + 1], '%d+')) >= number then
        fail('damaged', name)
      end
    end
  end
  if number < 1 or number % 1 ~= 0 then fail('damaged', 'meta') end
  return write('XADD', name, text(number), ...)
end

local function finish(answer)
  local packed = cmsgpack.pack(answer)
  for _, planned in ipairs(writes) do
    local command, name = planned[1], planned[2]
    if not redis.acl_check_cmd(unpack(planned)) then
      error({err = 'NOPERM no permission to run ' .. command .. ' on ' .. name})
    end
    local kind = KINDS[command] and redis.call('TYPE', name).ok
    if kind and kind ~= KINDS[command] and kind ~= 'none' then
      fail('damaged', string.sub(name, name_at))
    end
  end
  for _, planned in ipairs(writes) do redis.call(unpack(planned)) end
  return packed
end

