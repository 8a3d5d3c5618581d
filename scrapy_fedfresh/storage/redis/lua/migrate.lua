-- Makes a state, or takes one step of its migration: fence, any number of copies, and switch.
--
-- The fence raises the format, which older releases refuse, and changes the epoch, so that a
-- paused worker can write no more. From then on the data stands still, and converted copies are
-- made beside it. Any number of workers may make the same copies, or take over from one that was
-- killed. The switch puts them all in place at once.
local function field(name)
  return redis.call('HGET', meta, name) or ''
end

if call.action == 'create' then
  if redis.call('EXISTS', meta) == 0 then
    if redis.call('EXISTS', key('details')) == 1 then return reply({fault = 'lost pages'}) end
    redis.call('HSET', meta, 'format', call.format, 'layout', call.target, 'shards', call.shards)
  end
  redis.call('HSETNX', meta, 'epoch', call.new_epoch)
  return reply({fenced = false})
end

local fenced = field('target') == call.target
if field('layout') ~= call.source or number('format') > call.format then
  return reply({fenced = false}) -- another has been quicker
elseif call.action == 'fence' and not fenced then
  for _, worker in pairs(read_workers()) do
    if worker.expires > now then return reply({busy = true}) end
  end
  for _, name in ipairs(redis.call('SMEMBERS', key('copies'))) do -- made for another target
    redis.call('DEL', key('copy:' .. name))
  end
  redis.call('DEL', key('copies'))
  redis.call('HSET', meta, 'format', call.format, 'epoch', call.new_epoch)
  redis.call('HSET', meta, 'layout', call.layout, 'target', call.target)
elseif call.action == 'copy' and fenced then
  local name = key('copy:' .. call.name)
  redis.call('SADD', key('copies'), call.name)
  if not call.entry then
    redis.call('SET', name, call.data)
  elseif #redis.call('XRANGE', name, call.entry, call.entry) == 0 then
    redis.call('XADD', name, call.entry, '', call.data)
  end
elseif call.action == 'switch' and fenced then
  local copies = redis.call('SMEMBERS', key('copies'))
  for _, name in ipairs(copies) do
    if redis.call('EXISTS', key('copy:' .. name)) == 0 then return reply({fault = 'lost pages'}) end
  end
  for _, name in ipairs(call.obsolete) do redis.call('DEL', key(name)) end
  for _, name in ipairs(copies) do redis.call('RENAME', key('copy:' .. name), key(name)) end
  for name, value in pairs(call.documents) do redis.call('HSET', key('documents'), name, value) end
  redis.call('DEL', key('copies'))
  redis.call('HSET', meta, 'layout', call.target)
  redis.call('HDEL', meta, 'target')
end
return reply({fenced = fenced})
