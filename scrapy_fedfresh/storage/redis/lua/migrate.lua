#!lua
-- Makes a state, or takes one step of its migration: fence, any number of copies, and switch.
--
-- The fence raises the format, which older releases refuse, and changes the epoch, so that a
-- paused worker can write no more. From then on the data stands still, and converted copies are
-- made beside it. Any number of workers may make the same copies, or take over from one that was
-- killed. The switch puts them all in place at once.
local function field(name)
  return redis.call('HGET', key('meta'), name) or ''
end

if call.action == 'create' then
  if redis.call('EXISTS', key('meta')) == 0 then
    if redis.call('EXISTS', key('details')) == 1 then fail('lost', 'meta') end
    put('meta', 'format', text(call.format))
    put('meta', 'layout', call.target)
    put('meta', 'shards', text(call.shards))
  end
  if field('epoch') == '' then put('meta', 'epoch', call.new_epoch) end
  return finish({fenced = false})
end

local fenced = field('target') == call.target
if field('layout') ~= call.source or read_meta('format').format > call.format then
  return finish({fenced = false}) -- another has been quicker
elseif call.action == 'fence' and not fenced then
  for _, worker in ipairs(redis.call('HVALS', key('workers'))) do
    if cmsgpack.unpack(worker).expires > now then return finish({busy = true}) end
  end
  for _, name in ipairs(redis.call('SMEMBERS', key('copies'))) do -- made for another target
    write('DEL', 'copy:' .. name)
  end
  write('DEL', 'copies')
  put('meta', 'format', text(call.format))
  put('meta', 'epoch', call.new_epoch)
  put('meta', 'layout', call.layout)
  put('meta', 'target', call.target)
elseif call.action == 'copy' and fenced then
  local name = 'copy:' .. call.name
  write('SADD', 'copies', call.name)
  if call.offset then
    write('SETRANGE', name, text(call.offset), call.data)
  elseif #redis.call('XRANGE', key(name), text(call.entry), text(call.entry)) == 0 then
    write('XADD', name, next_id(name, call.entry), '', call.data)
  end
elseif call.action == 'switch' and fenced then
  for _, name in ipairs(call.obsolete) do write('DEL', name) end
  for _, name in ipairs(redis.call('SMEMBERS', key('copies'))) do
    if redis.call('EXISTS', key('copy:' .. name)) == 0 then fail('lost', 'copy:' .. name) end
    write('RENAME', 'copy:' .. name, key(name))
  end
  for name, value in pairs(call.documents) do put('documents', name, value) end
  write('DEL', 'copies')
  put('meta', 'layout', call.target)
  put('meta', 'target', nil)
end
return finish({fenced = fenced})
