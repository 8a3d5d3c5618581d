-- Redis does not undo a script that fails halfway. So a script only plans its writes, and reads
-- what was there before any of them. `finish` checks all that Redis could refuse, and then writes.
-- Redis itself refuses a script at its start if memory is full, and never later.
local KINDS = {
  HSET = 'hash', HDEL = 'hash', ZADD = 'zset', ZREMRANGEBYSCORE = 'zset', SADD = 'set',
  XADD = 'stream', XTRIM = 'stream', XDEL = 'stream', SETRANGE = 'string',
}
local SHORTEST = {HSET = 4, HDEL = 3, XADD = 5}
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

-- Returns a number as the id of a stream's next entry. It must be above any that the stream has had.
local function next_id(name, number)
  if number < 1 or number % 1 ~= 0 then fail('damaged', 'meta') end
  local id = text(number)
  if redis.call('XLEN', key(name)) > 0 then
    -- These streams lose only their oldest entries, so this does for the far slower XINFO.
    if redis.call('XRANGE', key(name), id, '+', 'COUNT', '1')[1] then fail('damaged', name) end
  elseif redis.call('EXISTS', key(name)) == 1 then
    local info = redis.call('XINFO', 'STREAM', key(name))
    for i = 1, #info, 2 do
      local last = info[i] == 'last-generated-id' and tonumber(string.match(info[i + 1], '%d+'))
      if last and last >= number then fail('damaged', name) end
    end
  end
  has_been_read[key(name)] = true
  return id
end

local function finish(answer)
  local packed, allowed = cmsgpack.pack(answer), {}
  for i = 1, #writes do
    local planned = writes[i]
    local command, name = planned[1], planned[2]
    if allowed[name] ~= command then
      -- Only the command and its keys count, and Redis would copy every value that it is shown.
      if not redis.acl_check_cmd(unpack(planned, 1, SHORTEST[command] or #planned)) then
        error({err = 'NOPERM no permission to run ' .. command .. ' on ' .. name})
      end
      local kind = KINDS[command] and not has_been_read[name] and redis.call('TYPE', name).ok
      if kind and kind ~= KINDS[command] and kind ~= 'none' then
        fail('damaged', string.sub(name, name_at))
      end
      allowed[name] = command
    end
  end
  for i = 1, #writes do redis.call(unpack(writes[i])) end
  return packed
end

