#!lua flags=no-writes
-- Returns the letters for some addresses. An entry's fields are its sender, and then letters.
local ENTRIES, BYTES = 200, 2000000
local wanted, letters, size = {}, {}, 0
for _, address in ipairs(call.addresses) do wanted[address] = true end

local first = text(call.after + 1)
local entries = redis.call('XRANGE', key('mail'), first, '+', 'COUNT', text(ENTRIES))
local last = math.max(read_meta('mail').mail, call.after)
for place, entry in ipairs(entries) do
  local id, fields = tonumber(string.match(entry[1], '%d+')), entry[2]
  if fields[2] ~= call.worker or id <= call.own_until then
    for i = 3, #fields, 2 do
      if wanted[fields[i]] then
        table.insert(letters, {id, fields[i], fields[i + 1]})
        size = size + #fields[i + 1]
      end
    end
  end
  if place == ENTRIES or size > BYTES then
    last = id
    break
  end
end
return cmsgpack.pack({letters = letters, last = last})
